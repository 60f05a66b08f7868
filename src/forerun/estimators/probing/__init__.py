"""What the estimators that run the job have in common."""
