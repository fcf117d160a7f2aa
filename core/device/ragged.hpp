// Rows of different lengths: values and offsets, always on one device.
#pragma once

#include <utility>

#include "device/tensor.hpp"

namespace bp {

/// Row i is values[offsets[i] : offsets[i + 1]].
class Ragged {
 public:
  /// Throws if the parts are on two devices, or the offsets do not describe the values.
  Ragged(Tensor values, Tensor offsets);
  /// The first lengths[i] items of each row of `padded`.
  static Ragged from_padded(const Tensor& padded, const Tensor& lengths);

  const Tensor& values() const { return values_; }
  const Tensor& offsets() const { return offsets_; }
  Ragged to(const DevicePtr& device) const;
  /// The rows padded to the longest with the element at `fill`, or with zeros; and their lengths.
  std::pair<Tensor, Tensor> to_padded(const void* fill) const;

 private:
  Tensor values_;
  Tensor offsets_;
};

}  // namespace bp
