"""The verdicts of `verify`."""
