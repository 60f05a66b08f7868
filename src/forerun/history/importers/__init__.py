"""Runs that other tools recorded. A format is one module, and one line in `registry`."""
