"""Batch scripts: public ones are read and rewritten, and ours are run under a real Slurm."""
