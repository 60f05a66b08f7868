"""The R probe: sample the loops of a script that Rscript runs."""
