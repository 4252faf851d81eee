"""The embedded model (in `pocket-model/`) and the script that trains it."""
