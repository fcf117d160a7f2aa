// The table of kernels. Each takes every dtype that its op allows.
#pragma once

#include "reference/task.hpp"

namespace reference {

struct Kernel {
  const char* op;
  Task::Compute compute;
  /// Refuses the forms of the op that the kernel lacks. Null if it has them all.
  void (*check)(const backplane::plugin::Node&) = nullptr;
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

// One for each file in ops/.
void add_algebra(Kernels& kernels);
void add_attention(Kernels& kernels);
void add_binary(Kernels& kernels);
void add_conversion(Kernels& kernels);
void add_convolution(Kernels& kernels);
void add_detection(Kernels& kernels);
void add_generators(Kernels& kernels);
void add_indexing(Kernels& kernels);
void add_loss(Kernels& kernels);
void add_matrix(Kernels& kernels);
void add_movement(Kernels& kernels);
void add_ngrams(Kernels& kernels);
void add_normalization(Kernels& kernels);
void add_packing(Kernels& kernels);
void add_pooling(Kernels& kernels);
void add_random(Kernels& kernels);
void add_recurrent(Kernels& kernels);
void add_reduction(Kernels& kernels);
void add_sampling(Kernels& kernels);
void add_selection(Kernels& kernels);
void add_signal(Kernels& kernels);
void add_state_space(Kernels& kernels);
void add_unary(Kernels& kernels);

}  // namespace reference
