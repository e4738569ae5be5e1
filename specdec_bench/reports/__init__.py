"""Results and plans, laid out for people."""
