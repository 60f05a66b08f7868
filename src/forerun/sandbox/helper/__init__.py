"""Bpf for the sandbox's own processes. Standard library only, and quick to import."""
