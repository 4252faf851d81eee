"""Subjects and their images: drawn by the project, or read from a folder."""
