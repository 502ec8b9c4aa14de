"""One worker merges all callers' requests into batches."""
