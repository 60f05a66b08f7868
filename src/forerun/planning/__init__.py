"""Questions that take several forecasts: deadlines, the choice of a machine, sweeps."""
