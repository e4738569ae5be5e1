"""The results folder: its schema, atomic writes, and the combined tables."""
