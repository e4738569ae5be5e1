"""One module per way of storing prompts."""
