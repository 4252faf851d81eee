"""A disposable cache of stage outputs, and lasting records of results. Neither needs torch."""
