# llama-cpp-python never loads llama.cpp's common library, but overrides -DLLAMA_BUILD_COMMON=OFF. This overrides that.
set(LLAMA_BUILD_COMMON OFF)
