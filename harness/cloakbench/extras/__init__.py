"""Protections that are not in the study. They use the public API alone, and so are examples of it."""
