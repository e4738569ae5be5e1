"""Why a choice is as fast as it is."""
