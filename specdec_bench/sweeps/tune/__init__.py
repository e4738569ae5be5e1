"""The policy of `tune` and of `repeats: auto`."""
