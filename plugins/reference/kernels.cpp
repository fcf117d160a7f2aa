#include "reference/kernels.hpp"

namespace reference {

using backplane::plugin::DTypes;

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

DTypes every_dtype() {
  DTypes dtypes;
  for (bp_dtype number = BP_F32; number <= BP_F6E3M2; ++number) {
    const auto dtype = static_cast<DType>(number);
    if (bits(dtype) != 0) dtypes = dtypes | DTypes{dtype};
  }
  return dtypes;
}

void complete_row(backplane::plugin::Op& row, const Kernel& kernel, DTypes dtypes) {
  if (kernel.check != nullptr) row.check(kernel.check);
  // No op has more than four type variables, and the core narrows each to what the op allows.
  row.types(dtypes).types(dtypes).types(dtypes);
}

}  // namespace reference
