"""The A2A agent and its REST API."""
