"""What choosing among tools needs besides a language model: a ranking of the tools, and a check of arguments."""
