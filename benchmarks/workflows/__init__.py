"""The benchmark of shell jobs, workflows, R, notebooks and data frames."""
