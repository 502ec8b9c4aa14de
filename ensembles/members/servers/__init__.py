"""Members on inference servers."""
