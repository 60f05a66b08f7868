"""Ask a forerun that runs somewhere else."""
