"""The sections of a report, as blocks of plain text."""
