"""The history: what was probed, run and imported, and whether it still holds."""
