"""A boosted centre, and trees that learn the spread around it from held-out rows."""
