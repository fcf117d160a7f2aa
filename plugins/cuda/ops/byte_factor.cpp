#include "ops/byte_factor.hpp"

#include <algorithm>
#include <cstring>

namespace bp_cuda {
namespace {

int64_t round_up(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

size_t line_bytes(const Packed& packed) {
  return static_cast<size_t>(packed.matrices * packed.padded_lines * packed.padded_depth);
}

/// The strides of a scale or zero point over [batch..., line]. `depth_axis` counts from the end.
Shape line_strides(bp::Value value, size_t batch_rank, int depth_axis) {
  Shape shape = value && value.size() > 1 ? shape_of(value) : Shape{};
  if (shape.size() > 1) shape.erase(shape.end() + depth_axis);
  return broadcast_strides(shape, batch_rank + 1);
}

PackParams matrices(const ByteValues& x, Shape lines, bool left) {
  const int depth_axis = left ? -1 : -2;
  const size_t rank = lines.size();
  Shape shape = shape_of(x.codes);
  if (shape.size() == 1) shape.insert(left ? shape.begin() : shape.end(), 1);
  Shape strides = broadcast_strides(shape, rank + 2);
  const int64_t depth = shape.end()[depth_axis];
  const int64_t count = shape.end()[left ? -2 : -1];

  PackParams how{};
  how.to = packed_sizes(product(lines), count, depth, left ? 1 : kColumnAlignment);
  how.run = how.to.padded_depth;
  how.step = strides.end()[depth_axis];
  how.words = how.step == 1 && depth % 4 == 0;
  strides.erase(strides.end() + depth_axis);
  lines.push_back(count);
  how.walk = make_walk(lines, {strides, line_strides(x.scale, rank, depth_axis),
                               line_strides(x.zero, rank, depth_axis)});
  return how;
}

bp::Walk::Offsets offsets_at(const Walk& walk, int64_t position) {
  bp::Walk::Offsets offsets{};
  for (int axis = walk.rank - 1; axis >= 0; position /= walk.extent[axis--]) {
    for (size_t n = 0; n < offsets.size(); ++n) {
      offsets[n] += position % walk.extent[axis] * walk.stride[n][axis];
    }
  }
  return offsets;
}

}  // namespace

PackParams left_matrices(const ByteValues& a, const Shape& batch) {
  return matrices(a, batch, true);
}

PackParams right_matrices(const ByteValues& b, const Shape& batch) {
  return matrices(b, batch, false);
}

PackParams filters_by_group(const ByteValues& weights, int64_t groups) {
  const Shape shape = shape_of(weights.codes);
  PackParams how{};
  how.to = packed_sizes(groups, shape[0] / groups, product(shape, 1), kColumnAlignment);
  how.run = static_cast<int>(std::max<int64_t>(shape[1], 1));
  how.run_step = 1;
  how.step = product(shape, 2);
  how.walk = make_walk(
      {shape[0]},
      {{how.to.depth}, line_strides(weights.scale, 0, -1), line_strides(weights.zero, 0, -1)});
  return how;
}

Packed packed_sizes(int64_t matrices, int64_t lines, int64_t depth, int line_multiple) {
  if (depth > INT32_MAX / 2) bp::refuse("the product has too many terms for cuda");
  return {nullptr,
          nullptr,
          matrices,
          lines,
          round_up(lines, line_multiple),
          static_cast<int>(depth),
          static_cast<int>(round_up(std::max<int64_t>(depth, 1), kLineAlignment))};
}

size_t bytes_of(const Packed& packed) {
  return line_bytes(packed) + (packed.matrices * packed.padded_lines * sizeof(LineFacts));
}

Packed placed(Packed packed, void* memory) {
  packed.bytes = static_cast<int8_t*>(memory);
  packed.facts = static_cast<LineFacts*>(static_cast<void*>(packed.bytes + line_bytes(packed)));
  return packed;
}

Packed pack_on_device(Stream& stream, PackParams how, const ByteValues& values, void* memory) {
  how.from = values.operand();
  how.to = placed(how.to, memory);
  how.words = how.words && is_aligned(how.from.codes.data, 4);
  stream.for_each<Kernel::pack_lines>(how, how.to.matrices * how.to.padded_lines * kWarp);
  return how.to;
}

Weights pack_constant(bp::Call& call, const PackParams& how, const ByteValues& values) {
  const auto* scales = call.constant<char>(values.scale);
  const auto* zeros = call.constant<uint8_t>(values.zero);
  if ((values.scale && scales == nullptr) || (values.zero && zeros == nullptr)) return nullptr;
  const auto* codes = call.constant<uint8_t>(values.codes);
  if (codes == nullptr) return nullptr;
  const int flip = values.codes.dtype() == bp::DType::u8 ? -INT8_MIN : 0;
  const auto as_signed = [&](int code) { return static_cast<int8_t>(code ^ flip); };

  const Packed& sizes = how.to;
  std::vector<int8_t> memory(bytes_of(sizes));
  call.parallel_for(static_cast<size_t>(how.walk.count), [&](size_t index, size_t /*worker*/) {
    const auto i = static_cast<int64_t>(index);
    const auto [code, scale, zero] = offsets_at(how.walk, i);
    const int64_t line = (i / sizes.lines * sizes.padded_lines) + (i % sizes.lines);
    LineFacts facts{0, as_signed(zeros == nullptr ? 0 : zeros[zero]), 1};
    if (scales != nullptr) {
      facts.scale = bp::to_float(values.scale.dtype(), scales + (scale * width_of(values.scale)));
    }
    int8_t* to = &memory[line * sizes.padded_depth];
    for (int64_t k = 0, run = code; k < sizes.depth; run += how.run_step) {
      for (int64_t j = 0; j < how.run && k < sizes.depth; ++j, ++k) {
        to[k] = as_signed(codes[run + (j * how.step)]);
        facts.sum += static_cast<uint32_t>(int32_t{to[k]});
      }
    }
    std::memcpy(&memory[line_bytes(sizes) + (line * sizeof facts)], &facts, sizeof facts);
  });
  return gpu_of(call).upload(memory.data(), memory.size());
}

}  // namespace bp_cuda
