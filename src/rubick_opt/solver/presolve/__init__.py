"""From an instance to arrays: options, classes of alike jobs and nodes, side constraints and the ranking."""
