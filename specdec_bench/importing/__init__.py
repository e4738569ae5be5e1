"""Other tools' files, as cells and as results."""
