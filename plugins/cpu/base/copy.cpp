#include "base/copy.hpp"

namespace backplane::cpu {
namespace {

/// The edge of a transposed block, which uses whole cache lines on both sides.
constexpr size_t kBlock = 32;

using Quad = uint32_t __attribute__((vector_size(16)));
/// Only for pointers: as a parameter, it crashes GCC 14 for Arm64.
using StoredQuad = uint32_t __attribute__((vector_size(16), aligned(4), may_alias));

/// Reads kIn rows of four and writes kOut, in order. A missing fourth row is read as the third.
template <int kIn = 4, int kOut = 4>
void transpose_quads(const uint32_t* from, int64_t from_stride, uint32_t* to, int64_t to_stride) {
  const auto row = [=](int i) -> Quad {
    return *reinterpret_cast<const StoredQuad*>(from + (std::min(i, kIn - 1) * from_stride));
  };
  const auto put = [=](int i, Quad x) {
    if (i < kOut) *reinterpret_cast<StoredQuad*>(to + (i * to_stride)) = x;
  };
  const Quad low01 = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5);
  const Quad high01 = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
  const Quad low23 = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5);
  const Quad high23 = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
  put(0, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
  put(1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
  put(2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
  put(3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
}

template <class T>
void copy_line(const T* from, int64_t from_step, T* to, int64_t to_step, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
}

/// to[row][column] = from[column][row]
template <class T>
void transpose_block(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                     int64_t columns) {
  int64_t whole_rows = 0;
  int64_t whole_columns = 0;
  if constexpr (sizeof(T) == 4) {
    // Pixels of three colours: each quad runs one element into the next pixel, so the last is left.
    for (; columns == 3 && to_stride == 3 && rows > 4; rows -= 4, from += 4, to += 12) {
      transpose_quads<3, 4>(from, from_stride, to, 3);
    }
    for (; rows == 3 && from_stride == 3 && columns > 4; columns -= 4, from += 12, to += 4) {
      transpose_quads<4, 3>(from, 3, to, to_stride);
    }
    whole_rows = rows / 4 * 4;
    whole_columns = columns / 4 * 4;
    for (int64_t row = 0; row < whole_rows; row += 4) {
      for (int64_t column = 0; column < whole_columns; column += 4) {
        transpose_quads(from + (column * from_stride) + row, from_stride,
                        to + (row * to_stride) + column, to_stride);
      }
    }
  } else if (columns >= rows) {
    whole_columns = columns;
  }
  for (int64_t row = whole_rows; row < rows && whole_columns != 0; ++row) {
    copy_line(from + row, from_stride, to + (row * to_stride), 1, whole_columns);
  }
  for (int64_t column = whole_columns; column < columns; ++column) {
    copy_line(from + (column * from_stride), 1, to + column, to_stride, rows);
  }
}

}  // namespace

StridedCopy::StridedCopy(const Strided& from, size_t width)
    : walk_(from.shape, {from.strides, dense_strides(from.shape)}),
      from_offset_(from.offset),
      width_(width) {
  if (walk_.inner().strides[0] <= 1) return;
  for (size_t axis = 0; axis < walk_.outer().size() && across_.size == 1; ++axis) {
    if (walk_.outer()[axis].strides[0] == 1) across_ = walk_.remove(axis);
  }
}

template <class T>
void StridedCopy::run_as(const Machine& machine, const T* from, T* to) const {
  const Walk::Axis& inner = walk_.inner();
  const int64_t from_step = inner.strides[0];
  if (across_.size == 1) {
    const auto copy = [&](const Walk::Offsets& at, size_t, size_t count) {
      if (from_step == 1) {
        std::memcpy(to + at[1], from + at[0], count * sizeof(T));
      } else if (from_step == 0 && count > kBlock) {
        fill_elements(to + at[1], from + at[0], sizeof(T), count);
      } else {
        copy_line(from + at[0], from_step, to + at[1], 1, count);
      }
    };
    return machine.parallel_ranges(
        walk_.size(), 2 * grain_for(1),
        [&](size_t begin, size_t end, size_t) { walk_.for_each(begin, end, copy); });
  }
  // A narrow block is made long, so that it is still worth locating.
  const size_t height = kBlock * kBlock / std::min(inner.size, kBlock);
  const size_t width = kBlock * kBlock / std::min(across_.size, kBlock);
  const size_t bands = ceil_div(across_.size, height);
  const int64_t to_stride = across_.strides[1];
  const auto transpose = [&](size_t item, size_t end, size_t) {
    for (; item < end; ++item) {
      const Walk::Offsets at = walk_.locate(item / bands);
      const size_t row = item % bands * height;
      for (size_t column = 0; column < inner.size; column += width) {
        transpose_block(from + at[0] + row + (column * from_step), from_step,
                        to + at[1] + (row * to_stride) + column, to_stride,
                        std::min(height, across_.size - row), std::min(width, inner.size - column));
      }
    }
  };
  const size_t grain = grain_for(std::min(height, across_.size) * inner.size);
  machine.parallel_ranges(walk_.rows() * bands, grain, transpose);
}

void StridedCopy::run(const Machine& machine, const void* from, void* to) const {
  if (walk_.size() == 0) return;
  const auto as = [&]<class T>(T) {
    run_as(machine, static_cast<const T*>(from) + from_offset_, static_cast<T*>(to));
  };
  switch (width_) {
    case 1: return as(uint8_t{});
    case 2: return as(uint16_t{});
    case 4: return as(uint32_t{});
    default: return as(uint64_t{});
  }
}

MappedCopy::MappedCopy(const Shape& source_shape, std::vector<Shape> sources, size_t width)
    : offsets_(std::move(sources)), width_(width) {
  const auto is_unchanged = [&](size_t axis) {
    for (int64_t i = 0; i < std::ssize(offsets_[axis]); ++i) {
      if (offsets_[axis][i] != i) return false;
    }
    return std::ssize(offsets_[axis]) == source_shape[axis];
  };
  size_t cell = width;
  for (; !offsets_.empty() && is_unchanged(offsets_.size() - 1); offsets_.pop_back()) {
    cell *= offsets_.back().size();
  }
  if (offsets_.empty()) offsets_.push_back({0});
  size_t stride = cell;
  for (size_t axis = offsets_.size(); axis-- > 0;) {
    for (int64_t& offset : offsets_[axis]) offset = offset == kFilled ? kFilled : offset * stride;
    if (axis != 0) stride *= source_shape[axis];
  }
  for (const int64_t offset : offsets_.back()) {
    const auto end_of = [](Piece piece) -> int64_t {
      return piece.from == kFilled ? kFilled : piece.from + piece.bytes;
    };
    if (pieces_.empty() || end_of(pieces_.back()) != offset) pieces_.push_back({offset, 0});
    pieces_.back().bytes += cell;
    row_bytes_ += cell;
  }
  offsets_.pop_back();
  for (const Shape& axis : offsets_) rows_ *= axis.size();
}

int64_t MappedCopy::locate(size_t row) const {
  int64_t total = 0;
  for (size_t axis = offsets_.size(); axis-- > 0; row /= offsets_[axis].size()) {
    const int64_t offset = offsets_[axis][row % offsets_[axis].size()];
    if (offset == kFilled) return kFilled;
    total += offset;
  }
  return total;
}

void MappedCopy::run(const Machine& machine, const void* from, void* to, const void* filler) const {
  machine.parallel_ranges(rows_, grain_for_bytes(row_bytes_), [&](size_t row, size_t end, size_t) {
    for (char* out = static_cast<char*>(to) + (row * row_bytes_); row < end; ++row) {
      const int64_t offset = locate(row);
      for (const Piece& piece : pieces_) {
        if (offset == kFilled || piece.from == kFilled) {
          fill_elements(out, filler, width_, piece.bytes / width_);
        } else {
          copy_bytes(out, static_cast<const char*>(from) + offset + piece.from, piece.bytes);
        }
        out += piece.bytes;
      }
    }
  });
}

}  // namespace backplane::cpu
