// The functions of one element, which other ops also use as activations.
#pragma once

#include "reference/task.hpp"

namespace reference {

struct Unary {
  /// The values of the op's attributes, in the order of `attributes`.
  struct Parameters {
    double a = 0;
    double b = 0;
  };

  const char* op;
  double (*real)(double x, Parameters);
  const char* attributes[2] = {};
  /// Null if integers, where the op takes them, are computed as reals.
  int64_t (*integer)(int64_t x, bool is_signed) = nullptr;
};

/// Null if there is no such op.
const Unary* find_unary(std::string_view op);
double sigmoid(double x);
double gelu(double x, bool with_tanh);

}  // namespace reference
