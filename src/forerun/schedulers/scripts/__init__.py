"""Users' own batch scripts: read, started as their scheduler would, and rewritten."""
