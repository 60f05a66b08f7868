"""Answer from the history: the same job, the job at other sizes, or runs of its name."""
