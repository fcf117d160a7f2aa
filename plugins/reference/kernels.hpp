// The table of kernels. Each takes every dtype that its op allows.
#pragma once

#include "reference/task.hpp"

namespace reference {

struct Kernel {
  const char* op;
  Task::Compute compute;
};

class Kernels {
 public:
  void add(const char* op, void (*compute)(const Task&));
  void add(Kernel kernel);
  auto begin() const { return rows_.begin(); }
  auto end() const { return rows_.end(); }

 private:
  std::vector<Kernel> rows_;
};

Kernels all_kernels();
backplane::plugin::DTypes every_dtype();
/// Allows these dtypes for every type variable of a row after the first.
void allow_for_other_variables(backplane::plugin::Op& row, backplane::plugin::DTypes dtypes);

// One for each file in ops/.
void add_attention(Kernels& kernels);
void add_binary(Kernels& kernels);
void add_conversion(Kernels& kernels);
void add_convolution(Kernels& kernels);
void add_generators(Kernels& kernels);
void add_indexing(Kernels& kernels);
void add_matrix(Kernels& kernels);
void add_movement(Kernels& kernels);
void add_normalization(Kernels& kernels);
void add_pooling(Kernels& kernels);
void add_reduction(Kernels& kernels);
void add_unary(Kernels& kernels);

}  // namespace reference
