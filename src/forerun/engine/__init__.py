"""Routes a request under a policy, verifies the answer, and learns from real runs."""
