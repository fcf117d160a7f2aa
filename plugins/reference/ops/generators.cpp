// Ops that make a tensor from a few numbers.
#include "reference/kernels.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

void constant_of_shape(const Task& task) {
  const Value y = task.output(0);
  const bp_attribute* value = task.attribute("value");
  if (value == nullptr) return fill_with_zeros(y);
  const bp_graph holder{sizeof(bp_graph), 0, nullptr, 1, &value->tensor};
  move_elements(y, 0, Value(&holder, 0), 0, count(y), 1, 0);
}

template <class T>
void range(const Task& task) {
  const T start = read<T>(task.input(0)).at(0);
  const T delta = read<T>(task.input(2)).at(0);
  for (Index i = 0; i < count(task.output(0)); ++i) {
    const T value = plus(start, times(static_cast<T>(i), delta));
    store(task.output(0), i, 1, &value);
  }
}

void eye_like(const Task& task) {
  const Value y = task.output(0);
  const int64_t one = 1;
  fill_with_zeros(y);
  for (Index row = 0; row < y.dim(0); ++row) {
    const Index column = plus(row, task.get_int("k"));
    if (column >= 0 && column < y.dim(1)) store(y, row * y.dim(1) + column, 1, &one);
  }
}

}  // namespace

void add_generators(Kernels& kernels) {
  kernels.add("ConstantOfShape", constant_of_shape);
  kernels.add("EyeLike", eye_like);
  kernels.add("Range", by_dtype<range<double>, range<int64_t>>);
}

}  // namespace reference
