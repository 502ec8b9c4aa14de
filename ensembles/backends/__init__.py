"""Whatever answers a call: local and hosted models, functions, and the helper models."""
