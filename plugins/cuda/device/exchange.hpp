// Ordering the plugin's work with the streams of PyTorch, CuPy and other users of the GPU.
#pragma once

#include <backplane/exchange.h>

namespace bp_cuda {

const bp_exchange& exchange_table();

}  // namespace bp_cuda
