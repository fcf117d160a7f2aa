// Copies of elements of any whole number of bytes: by strides, and by tables of coordinates.
#pragma once

#include "base/bytes.hpp"
#include "base/machine.hpp"

namespace backplane::cpu {

/// Every dtype of the device whose elements are whole bytes.
constexpr bp::DTypes kMovable = {DType::f32, DType::f64, DType::f16,    DType::bf16, DType::i8,
                                 DType::i16, DType::i32, DType::i64,    DType::u8,   DType::u16,
                                 DType::u32, DType::u64, DType::boolean};

/// A `grain` for items of this many bytes each.
constexpr size_t grain_for_bytes(size_t bytes) { return grain_for(ceil_div(bytes, 8)); }

/// Makes a dense result from a strided source.
class StridedCopy {
 public:
  StridedCopy(const Strided& from, size_t width);

  void run(const Machine& machine, const void* from, void* to) const;

 private:
  template <class T>
  void run_as(const Machine& machine, const T* from, T* to) const;

  Walk walk_;
  /// The source's dense axis, if it is not the result's. It is then no part of `walk_`.
  Walk::Axis across_;
  int64_t from_offset_ = 0;
  size_t width_ = 0;
};

/// Makes a dense result, each of whose coordinates comes from a table.
class MappedCopy {
 public:
  /// In a table: the position takes the filler.
  static constexpr int64_t kFilled = -1;

  MappedCopy() = default;
  /// `sources[axis][i]` is the source's coordinate for the result's coordinate `i`.
  MappedCopy(const Shape& source_shape, std::vector<Shape> sources, size_t width);

  /// `filler` is one element.
  void run(const Machine& machine, const void* from, void* to, const void* filler) const;

 private:
  /// Adjacent bytes of a row. `from` may be kFilled.
  struct Piece {
    int64_t from;
    size_t bytes;
  };

  /// The byte offset of a row's source, or kFilled.
  int64_t locate(size_t row) const;

  std::vector<Shape> offsets_;  ///< In bytes, for the axes outside a row.
  std::vector<Piece> pieces_;
  size_t rows_ = 1;
  size_t row_bytes_ = 0;
  size_t width_ = 0;
};

}  // namespace backplane::cpu
