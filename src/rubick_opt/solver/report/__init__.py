"""From arrays to a Decision, with prices and reasons."""
