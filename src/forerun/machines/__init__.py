"""Carry run times to other machines and other resource levels."""
