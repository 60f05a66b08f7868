"""Forecast a data-frame job from runs on samples of its tables, statement by statement."""
