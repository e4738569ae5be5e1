"""The statistics behind every answer: one comparison, one model of launch noise, and one test."""
