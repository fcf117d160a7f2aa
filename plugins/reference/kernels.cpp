#include "reference/kernels.hpp"

namespace reference {

void Kernels::add(const char* op, void (*compute)(const Task&)) { add({op, compute}); }

void Kernels::add(Kernel kernel) { rows_.push_back(std::move(kernel)); }

Kernels all_kernels() {
  Kernels kernels;
  for (const auto add :
       {add_algebra,   add_attention,   add_binary,        add_conversion, add_convolution,
        add_detection, add_generators,  add_indexing,      add_loss,       add_matrix,
        add_movement,  add_ngrams,      add_normalization, add_packing,    add_pooling,
        add_random,    add_recurrent,   add_reduction,     add_sampling,   add_selection,
        add_signal,    add_state_space, add_unary}) {
    add(kernels);
  }
  return kernels;
}

}  // namespace reference
