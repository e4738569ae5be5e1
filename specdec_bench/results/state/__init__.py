"""The small JSON files of a results folder."""
