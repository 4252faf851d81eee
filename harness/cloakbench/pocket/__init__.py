"""The embedded model (in `model/`) and the script that trains it."""
