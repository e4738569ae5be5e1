"""Find prompts, read them in any supported format, and draw a sample."""
