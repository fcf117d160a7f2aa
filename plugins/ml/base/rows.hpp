// An input as rows of features: [rows, features], or [features] for one row.
#pragma once

#include "ml/base/attributes.hpp"

namespace ml {

constexpr bp::DTypes kNumbers{DType::f32, DType::f64, DType::i32, DType::i64};

/// Calls `body` with a pointer to the elements of `x`, whose dtype is one of kNumbers.
template <class Body>
void with_elements(bp::Value x, const Body& body) {
  switch (x.dtype()) {
    case DType::f32: return body(x.data<const float>());
    case DType::f64: return body(x.data<const double>());
    case DType::i32: return body(x.data<const int32_t>());
    default: return body(x.data<const int64_t>());
  }
}

/// For a shape rule: fails unless the node has just so many inputs, and at most so many outputs.
void require_operands(const bp::Node& node, size_t inputs = 1, size_t outputs = 1);
/// For a shape rule: the number of rows, or -1 while that is unknown.
int64_t row_count(bp::Value x);
/// Like Call::set_output, but the output may have been left out.
void describe(const bp::Call& call, size_t output, DType dtype, const bp::Shape& shape);
/// Describes output 0. Its rank is unknown if that of input 0 is, and `shape` is then not read.
void describe_if_ranked(const bp::Call& call, DType dtype, const bp::Shape& shape);
/// Fails unless each row has as many features as the model's weights are for.
void require_features(bp::Value x, size_t expected);

/// One row as f32: the input's own memory, or else a copy in `buffer`.
const float* float_row(bp::Value x, size_t row, std::vector<float>& buffer);

/// Calls `body(first, last)` for ranges that cover `count` items, on several threads if that pays.
/// `cost` is roughly the arithmetic operations for one item.
void for_ranges(const bp::Call& call, size_t count, size_t cost,
                const std::function<void(size_t, size_t)>& body);

/// The sum of `term(a[i], b[i])`, in partial sums that any compiler keeps in vector registers.
template <class Term>
float sum_of(const float* a, const float* b, size_t count, const Term& term) {
  constexpr size_t kPartials = 8;
  float partial[kPartials] = {};
  size_t i = 0;
  for (; i + kPartials <= count; i += kPartials) {
#pragma GCC unroll 8
    for (size_t k = 0; k < kPartials; ++k) partial[k] += term(a[i + k], b[i + k]);
  }
  float rest = 0;
  for (; i < count; ++i) rest += term(a[i], b[i]);
  return rest + ((partial[0] + partial[4]) + (partial[1] + partial[5])) +
         ((partial[2] + partial[6]) + (partial[3] + partial[7]));
}

inline float dot(const float* a, const float* b, size_t count) {
  return sum_of(a, b, count, std::multiplies<>());
}

}  // namespace ml
