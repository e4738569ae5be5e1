"""How to start each engine, talk to it and read its counters."""
