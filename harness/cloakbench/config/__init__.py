"""Typed settings, and how they are assembled from a preset, a file and the command line."""
