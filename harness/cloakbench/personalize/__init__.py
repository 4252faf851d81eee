"""Teaching a model a subject."""
