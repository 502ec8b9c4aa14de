# Included in llama.cpp's build: see "GGUF models" in docs/local-models.md.

# llama-cpp-python never loads llama.cpp's common library, but overrides -DLLAMA_BUILD_COMMON=OFF. This overrides that.
set(LLAMA_BUILD_COMMON OFF)

# GCC 12 drops the stores that size AMX's tiles, and the first use of one is then an illegal instruction.
add_compile_options(-U__AMX_INT8__)

# The kernel for several tokens reads four rows of weights side by side. Where rows are short, a processor may not see
# what comes next, and then waits for memory. These options have GCC fetch a few rows ahead, in that one file.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(PREFETCH -fprefetch-loop-arrays --param=prefetch-latency=60000 --param=simultaneous-prefetches=100000
               --param=min-insn-to-prefetch-ratio=1)
  cmake_language(DEFER CALL set_source_files_properties ggml/src/ggml-cpu/llamafile/sgemm.cpp
                 DIRECTORY ggml/src PROPERTIES COMPILE_OPTIONS "${PREFETCH}")
endif()
