"""The regression gates, `compare` and `history`."""
