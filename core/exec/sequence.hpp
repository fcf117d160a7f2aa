// The value of an ONNX sequence.
#pragma once

#include <span>

#include "device/tensor.hpp"

namespace bp {

/// Immutable. A copy takes constant time, and an edit logarithmic time, whoever else holds it: it
/// is a balanced tree that shares its nodes with the sequences that it came from.
class Sequence {
 public:
  Sequence() = default;
  explicit Sequence(std::span<const Tensor> items);

  size_t size() const;
  const Tensor& operator[](size_t index) const;
  Sequence inserted(size_t index, const Tensor& item) const;
  Sequence erased(size_t index) const;
  std::vector<Tensor> items() const;
  /// Keeps every item alive.
  std::shared_ptr<const void> owner() const { return root_; }

  struct Branch;

 private:
  explicit Sequence(std::shared_ptr<const Branch> root) : root_(std::move(root)) {}

  std::shared_ptr<const Branch> root_;
};

}  // namespace bp
