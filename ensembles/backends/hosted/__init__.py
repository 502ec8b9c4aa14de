"""Asking a framework's own model, whose provider has its own options, limits and errors."""
