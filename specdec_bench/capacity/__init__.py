"""Capacity: the search for the highest load, its estimate, and whether a job keeps up and keeps its limits."""
