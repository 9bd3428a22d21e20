"""The Scheduler over JSON lines, with a state file that outlives the process."""
