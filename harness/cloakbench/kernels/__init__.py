"""Quicker ways to do the same arithmetic on a CPU. Each equals the library's own up to float rounding."""
