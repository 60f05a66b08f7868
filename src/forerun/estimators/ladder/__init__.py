"""Forecast a job from runs at smaller sizes."""
