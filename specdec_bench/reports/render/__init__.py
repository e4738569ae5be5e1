"""Turn blocks and tables into each format of report."""
