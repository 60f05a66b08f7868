"""The leap probe: run the job as it is, and fast-forward its loops."""
