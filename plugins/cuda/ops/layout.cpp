#include "ops/layout.hpp"

#include <algorithm>

namespace bp_cuda {
namespace {

/// Whether a copy can move units twice as wide.
bool can_double(const CopyParams& copy) {
  constexpr int widest = 16;
  const Walk& walk = copy.walk;
  const int last = walk.rank - 1;
  const size_t bytes = 2 * static_cast<size_t>(copy.width);
  if (copy.width == widest || walk.extent[last] % 2 != 0 || !is_aligned(copy.from, bytes) ||
      !is_aligned(copy.to, bytes)) {
    return false;
  }
  const auto even = [](int64_t stride) { return stride % 2 == 0; };
  return std::all_of(walk.stride, walk.stride + 2, [&](const int64_t* strides) {
    return strides[last] == 1 && std::all_of(strides, strides + last, even);
  });
}

void double_width(CopyParams& copy) {
  Walk& walk = copy.walk;
  copy.width *= 2;
  walk.count /= 2;
  walk.extent[walk.rank - 1] /= 2;
  for (int axis = 0; axis < walk.rank - 1; ++axis) {
    walk.stride[0][axis] /= 2;
    walk.stride[1][axis] /= 2;
  }
}

}  // namespace

Source source(bp::Value value) { return value ? Source{value.data(), type_of(value)} : Source{}; }
Sink sink(bp::Value value) { return value ? Sink{value.data(), type_of(value)} : Sink{}; }

bool quad_aligned(std::initializer_list<Source> operands) {
  return std::all_of(operands.begin(), operands.end(), [](Source operand) {
    return is_aligned(operand.data, 4 * (operand.type == BP_F32 ? sizeof(float) : sizeof(int16_t)));
  });
}

Walk make_walk(const Shape& shape, const std::vector<Shape>& strides) {
  const bp::Walk merged(shape, strides);
  require_rank(merged.outer().size() + 1, Walk::kAxes);
  Walk walk{static_cast<int64_t>(merged.size()), 0, {}, {}};
  for (size_t i = 0; i <= merged.outer().size(); ++i, ++walk.rank) {
    const bp::Walk::Axis& axis = i < merged.outer().size() ? merged.outer()[i] : merged.inner();
    walk.extent[i] = static_cast<int64_t>(axis.size);
    for (size_t n = 0; n < strides.size(); ++n) walk.stride[n][i] = axis.strides[n];
  }
  return walk;
}

int threads_for(int64_t items) {
  return static_cast<int>(std::clamp<int64_t>((items + kWarp - 1) / kWarp * kWarp, kWarp, kBlock));
}

Shape strides_beside(const bp::Call& call, size_t axis) {
  const Shape data = shape_of(call.input(0));
  for (size_t other = 0; other < data.size(); ++other) {
    if (other != axis && call.input(1).shape()[other] > data[other]) {
      bp::invalid(std::string(call.op()) + " has more indices than data along axis " +
                  std::to_string(other));
    }
  }
  Shape strides = dense_strides(data);
  strides[axis] = 0;
  return strides;
}

void require_rank(size_t rank, size_t limit) {
  if (rank <= limit) return;
  bp::refuse("cuda takes tensors of rank " + std::to_string(kMaxRank) + " at most");
}

void check_ranks(bp::Call& call) {
  for (size_t i = 0; i < call.num_values(); ++i) {
    require_rank(call.value(static_cast<int32_t>(i)).shape().size(), kMaxRank);
  }
}

void clear(Stream& stream, bp::Value output) {
  if (!output) return;
  stream.for_each<Kernel::fill>({output.data(), count_of(output), 0, width_of(output)},
                                count_of(output));
}

void copy_strided(Stream& stream, const Shape& shape, int width, const void* from,
                  const Shape& from_strides, void* to, const Shape& to_strides) {
  CopyParams copy{make_walk(shape, {from_strides, to_strides}), from, to, width};
  while (can_double(copy)) double_width(copy);
  stream.for_each<Kernel::copy>(copy, copy.walk.count);
}

void copy_dense(Stream& stream, bp::Value from, const bp::Strided& source, void* to) {
  const int width = width_of(from);
  copy_strided(stream, source.shape, width, advance(from.data(), source.offset, width),
               source.strides, to, dense_strides(source.shape));
}

void copy_padded(Stream& stream, const Shape& shape, int width, const void* from,
                 const Shape& before, const Shape& after, PadMode mode, const void* value,
                 void* to) {
  require_rank(shape.size(), kMaxRank);
  PadParams pad{from, value, to, 1, static_cast<int>(shape.size()), width, {}, {}, {}, {}, mode};
  const Shape strides = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t cropped = std::min<int64_t>(before[axis], 0);
    pad.out_extent[axis] = before[axis] + shape[axis] + after[axis];
    pad.in_extent[axis] = shape[axis] + cropped + std::min<int64_t>(after[axis], 0);
    pad.in_stride[axis] = strides[axis];
    pad.before[axis] = before[axis] - cropped;
    pad.count *= pad.out_extent[axis];
    if (pad.in_extent[axis] > 0) {
      pad.from = advance(pad.from, -cropped * strides[axis], width);
    } else if (mode != PadMode::constant) {
      bp::invalid("Pad has no elements to repeat along axis " + std::to_string(axis));
    }
  }
  stream.for_each<Kernel::pad>(pad, pad.count);
}

}  // namespace bp_cuda
