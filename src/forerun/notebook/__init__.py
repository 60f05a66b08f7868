"""The `%%forerun` cell magic."""
