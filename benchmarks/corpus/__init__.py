"""The benchmark on public scripts by other people."""
