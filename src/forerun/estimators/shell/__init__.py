"""The shell probe: forecast scripts, launchers and workflows from a sample of their tasks."""
