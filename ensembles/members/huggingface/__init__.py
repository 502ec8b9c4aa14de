"""In-process transformers models: the only code that imports torch, and only once weights are needed."""
