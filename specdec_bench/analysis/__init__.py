"""Pure functions over the result tables."""
