"""What is asked and what is answered: the instance, the decision and their checks."""
