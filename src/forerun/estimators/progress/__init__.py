"""The progress probe: forecast any program from the pace that it shows."""
