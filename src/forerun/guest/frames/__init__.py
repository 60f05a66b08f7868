"""Data frames: leap through pandas' callbacks, time each statement, and sample the input tables."""
