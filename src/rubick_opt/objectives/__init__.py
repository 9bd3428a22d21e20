"""What each way of running a job is worth."""
