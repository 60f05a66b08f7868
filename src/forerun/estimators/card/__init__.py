"""Forecast a job on a card that is not here, from a probe under `forerun.standin`."""
