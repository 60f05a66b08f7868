"""Readers of the records that other tools keep. `files.import_files` picks one by the content."""
