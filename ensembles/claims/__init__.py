"""Whether evidence supports a statement, and whether two statements say the same."""
