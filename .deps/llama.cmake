# llama-cpp-python asks for llama.cpp's command-line library, which is slow to compile and unused.
set(LLAMA_BUILD_COMMON OFF)
