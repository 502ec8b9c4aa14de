"""Running a transformers model: attention, kernels and cache memory. Imported only once weights are needed."""
