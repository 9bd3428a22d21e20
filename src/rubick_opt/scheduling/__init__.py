"""State between rounds: the Scheduler that other schedulers embed."""
