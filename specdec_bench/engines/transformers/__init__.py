"""The embedded engine: Transformers, behind a small server in a process of its own."""
