"""Resources for each step of a workflow, from the records of its earlier runs."""
