"""CARE-D as published, and the baselines that its paper compares it with."""
