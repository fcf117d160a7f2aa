#include "reference/kernels.hpp"

namespace reference {

using backplane::plugin::DTypes;

void Kernels::add(const char* op, void (*compute)(const Task&)) { add({op, compute}); }

void Kernels::add(Kernel kernel) { rows_.push_back(std::move(kernel)); }

Kernels all_kernels() {
  Kernels kernels;
  for (const auto add :
       {add_attention, add_binary, add_conversion, add_convolution, add_generators, add_indexing,
        add_matrix, add_movement, add_normalization, add_pooling, add_reduction, add_unary}) {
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

void allow_for_other_variables(backplane::plugin::Op& row, DTypes dtypes) {
  // No op has more than four type variables, and the core narrows each to what the op allows.
  row.types(dtypes).types(dtypes).types(dtypes);
}

}  // namespace reference
