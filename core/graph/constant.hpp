// A constant tensor, whose bytes may still be in the model's file.
#pragma once

#include <functional>
#include <memory>

#include "base/bytes.hpp"
#include "base/dtype.hpp"

namespace bp {

/// Constants with at most this many elements are read while planning.
constexpr size_t kSmallTensor = 64;

/// A number that no other constant of this process has.
uint64_t new_constant_id();

struct Constant {
  DType dtype = DType::unknown;
  Shape shape;
  uint64_t id = new_constant_id();
  /// Gives byte_count(dtype, shape) bytes, aligned to the element size; throws if the file is
  /// missing. Thread-safe. Letting go of the result gives its pages back to the system.
  std::function<Bytes()> load;
};

using ConstantPtr = std::shared_ptr<const Constant>;

/// Constants in memory. Each copies its elements, converting numbers to `dtype`.
ConstantPtr constant_from_bytes(DType dtype, Shape shape, const void* bytes);
ConstantPtr constant_from_ints(DType dtype, Shape shape, std::span<const int64_t> elements);
ConstantPtr constant_from_reals(DType dtype, Shape shape, std::span<const double> elements);
/// A constant over bytes from a file, where a bool may be any byte.
ConstantPtr stored_constant(DType dtype, Shape shape, std::function<Bytes()> load);

}  // namespace bp
