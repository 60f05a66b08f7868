"""The knowledge base: what was probed, run and imported, and whether it still holds."""
