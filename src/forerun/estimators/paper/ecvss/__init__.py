"""Extended Cross-Validated Surrogate Search, by Gentzen et al. (arXiv:2607.22400)."""
