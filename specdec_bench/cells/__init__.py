"""Read a cell: YAML, Jinja, the matrix and validation."""
