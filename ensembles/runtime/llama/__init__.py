"""Running a GGUF file in llama.cpp, through the low-level API of llama-cpp-python, which is imported on first use."""
