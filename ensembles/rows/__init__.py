"""Labelled rows: reading them, and saving the work done on them."""
