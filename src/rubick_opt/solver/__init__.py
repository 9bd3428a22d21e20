"""From valued offers to a placement with a proven bound."""
