"""The methods that forecast a job."""
