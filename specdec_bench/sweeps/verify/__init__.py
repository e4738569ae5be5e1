"""The policy of `verify`."""
