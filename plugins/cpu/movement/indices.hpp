// Tensors of indices, which are checked as they are read.
#pragma once

#include "base/machine.hpp"

namespace backplane::cpu {

/// How single elements are picked along an axis. Steps are in elements.
struct Pick {
  size_t width;
  int64_t size;
  size_t stride;    ///< Along the axis.
  size_t step = 0;  ///< In the source, from one index to the next.
};

/// A tensor of i32 or i64.
class Indices {
 public:
  explicit Indices(bp::Value value) : data_(value.data()), wide_(value.dtype() == DType::i64) {}

  int64_t operator[](size_t i) const {
    return wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }
  /// Element `i`, which must be in [low, high].
  int64_t within(size_t i, int64_t low, int64_t high, const char* what = "index") const {
    const int64_t index = (*this)[i];
    if (index < low || index > high) out_of_range(what, index, low, high);
    return index;
  }
  /// Element `i` as a position along an axis of this size, where a negative one counts back.
  int64_t along(size_t i, int64_t size) const {
    return from_front(within(i, -size, size - 1), size);
  }
  /// to[i] = from[i * step + along(first + i, size) * stride], for elements of `width` bytes.
  void pick(size_t first, size_t count, const Pick& how, const char* from, char* to) const {
    const auto as = [&]<class T>(T) {
      const auto* x = reinterpret_cast<const T*>(from);
      auto* y = reinterpret_cast<T*>(to);
      wide_ ? pick_as(static_cast<const int64_t*>(data_) + first, count, how, x, y)
            : pick_as(static_cast<const int32_t*>(data_) + first, count, how, x, y);
    };
    switch (how.width) {
      case 1: return as(uint8_t{});
      case 2: return as(uint16_t{});
      case 4: return as(uint32_t{});
      default: return as(uint64_t{});
    }
  }

 private:
  template <class Index, class T>
  static void pick_as(const Index* indices, size_t count, const Pick how, const T* x, T* y) {
    for (size_t i = 0; i < count; ++i, x += how.step) {
      int64_t index = indices[i];
      if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(how.size)) [[unlikely]] {
        if (index >= 0 || index < -how.size) out_of_range("index", index, -how.size, how.size - 1);
        index += how.size;
      }
      y[i] = x[index * how.stride];
    }
  }

  [[noreturn]] static void out_of_range(const char* what, int64_t index, int64_t low,
                                        int64_t high) {
    bp::invalid(std::string(what) + " " + std::to_string(index) + " is out of range [" +
                std::to_string(low) + ", " + std::to_string(high) + "]");
  }

  const void* data_;
  bool wide_;
};

/// The bytes in the dimensions from `axis` on.
inline size_t bytes_from(bp::Value value, int64_t axis) {
  return elements_in(value, axis) * width_of(value.dtype());
}

/// The cell of the data that one tuple of indices names, within a batch.
inline size_t locate(bp::Value x, const Indices& indices, size_t tuple, int64_t length,
                     size_t batch, int64_t first_axis) {
  for (int64_t i = 0; i < length; ++i) {
    const int64_t size = x.dim(first_axis + i);
    batch = (batch * size) + indices.along((tuple * length) + i, size);
  }
  return batch;
}

/// For GatherElements and ScatterElements: over the indices, with the data's offsets but for the
/// indexed axis.
inline Walk walk_over_indices(const bp::Call& call) {
  const bp::Value x = call.input(0);
  const int64_t axis = from_front(call.get_int("axis"), x.rank());
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis && call.input(1).dim(other) > x.dim(other)) {
      bp::invalid("the indices are larger than the data along axis " + std::to_string(other));
    }
  }
  Shape strides = dense_strides(shape_of(x));
  strides[axis] = 0;
  return {shape_of(call.input(1)), {strides}};
}

}  // namespace backplane::cpu
