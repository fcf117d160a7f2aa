// Ops that rearrange or generate elements.
#include <algorithm>
#include <cmath>

#include "ops/families.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

/// Output 0, seen as `shape`, is input 0 read with these strides from element `first` on.
void copy_view(bp::Call& call, const Dims& shape, const Dims& strides, int64_t first = 0) {
  const bp::Value x = call.input(0);
  copy_strided(stream_of(call), shape, width_of(x), advance(x.data(), first, width_of(x)), strides,
               call.output(0).data(), dense_strides(shape));
}

void transpose(bp::Call& call) {
  const Dims dense = dense_strides(shape_of(call.input(0)));
  const auto perm = call.get_ints("perm");
  Dims strides(dense.rbegin(), dense.rend());
  for (size_t axis = 0; axis < perm.size(); ++axis) {
    strides[axis] = dense[axis_in(perm[axis], call.input(0).rank())];
  }
  copy_view(call, shape_of(call.output(0)), strides);
}

void expand(bp::Call& call) {
  copy_broadcast(stream_of(call), call.input(0), shape_of(call.output(0)), call.output(0).data());
}

void tile(bp::Call& call) {
  const Dims in = shape_of(call.input(0));
  const Dims dense = dense_strides(in);
  Dims shape;
  Dims strides;
  for (size_t axis = 0; axis < in.size(); ++axis) {
    shape.insert(shape.end(), {call.output(0).shape()[axis] / in[axis], in[axis]});
    strides.insert(strides.end(), {0, dense[axis]});
  }
  copy_view(call, shape, strides);
}

void slice(bp::Call& call) {
  const bp::Value x = call.input(0);
  const Dims shape = shape_of(call.output(0));
  const Dims starts = call.input_ints(1);
  const Dims axes = call.input_ints(3);
  const Dims steps = call.input_ints(4);
  Dims strides = dense_strides(shape_of(x));
  int64_t first = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t axis = axes.empty() ? i : axis_in(axes[i], x.rank());
    const int64_t extent = x.shape()[axis];
    const int64_t start = starts[i] < 0 ? starts[i] + extent : starts[i];
    first += std::clamp<int64_t>(start, 0, extent - 1) * strides[axis];
    // A step that is never taken may be large enough to overflow.
    if (!steps.empty() && shape[axis] > 1) strides[axis] *= steps[i];
  }
  copy_view(call, shape, strides, first);
}

/// Copies each of `count` parts to its place in the whole, or out of it.
void copy_parts(bp::Call& call, bool joining) {
  const bp::Value whole = joining ? call.output(0) : call.input(0);
  const size_t axis = axis_in(call.get_int("axis"), whole.rank());
  const int width = width_of(whole);
  const Dims strides = dense_strides(shape_of(whole));
  void* place = whole.data();
  for (size_t i = 0; i < (joining ? call.num_inputs() : call.num_outputs()); ++i) {
    const bp::Value part = joining ? call.input(i) : call.output(i);
    const Dims shape = shape_of(part);
    if (part.size() == 0 || part.data() == nullptr) {
      // Nothing to copy, or nothing reads it.
    } else if (joining) {
      copy_strided(stream_of(call), shape, width, part.data(), dense_strides(shape), place,
                   strides);
    } else {
      copy_strided(stream_of(call), shape, width, place, strides, part.data(),
                   dense_strides(shape));
    }
    if (axis < shape.size()) place = advance(place, shape[axis] * strides[axis], width);
  }
}

void check_split(bp::Call& call) {
  check_ranks(call);
  for (size_t i = 0; i < call.num_outputs(); ++i) {
    if (!call.output(i)) bp::refuse("an output of Split is left out");
  }
}

void pad(bp::Call& call) {
  const bp::Value x = call.input(0);
  const Dims shape = shape_of(x);
  const Dims pads = call.input_ints(1);
  const Dims axes = call.input_ints(3);
  Dims before(shape.size());
  Dims after(shape.size());
  for (size_t i = 0; i < pads.size() / 2; ++i) {
    const size_t axis = axes.empty() ? i : axis_in(axes[i], x.rank());
    before[axis] = pads[i];
    after[axis] = pads[i + (pads.size() / 2)];
  }
  const std::string_view name = call.get_string("mode");
  const PadMode mode = name == "edge"      ? PadMode::edge
                       : name == "reflect" ? PadMode::reflect
                       : name == "wrap"    ? PadMode::wrap
                                           : PadMode::constant;
  const bool has_value = call.input(2) && call.input(2).size() > 0;
  copy_padded(stream_of(call), shape, width_of(x), x.data(), before, after, mode,
              has_value ? call.input(2).data() : nullptr, call.output(0).data());
}

void trilu(bp::Call& call) {
  const bp::Value x = call.input(0);
  const auto count = static_cast<int64_t>(x.size());
  const Dims diagonal = call.input_ints(1);
  stream_of(call).for_each<Kernel::trilu>(
      {x.data(), call.output(0).data(), count, x.dim(-2), x.dim(-1),
       diagonal.empty() ? 0 : diagonal[0], width_of(x), call.get_int("upper") != 0},
      count);
}

void constant_of_shape(bp::Call& call) {
  const bp::Value y = call.output(0);
  FillParams fill{y.data(), static_cast<int64_t>(y.size()), 0, width_of(y)};
  if (const bp_attribute* value = call.attribute("value")) {
    const char* bytes = static_cast<const char*>(value->tensor->buffer) + value->tensor->offset;
    std::memcpy(&fill.bits, bytes, static_cast<size_t>(fill.width));
  }
  stream_of(call).for_each<Kernel::fill>(fill, fill.count);
}

/// The one element of a finite f32, f16 or bf16 input on the host.
float host_real(bp::Value value) {
  if (type_of(value) == BP_F32) return *value.data<float>();
  const bool f16 = type_of(value) == BP_F16;
  const int fraction_bits = f16 ? 10 : 7;
  const int bias = f16 ? 15 : 127;
  const int bits = *value.data<uint16_t>();
  const int exponent = (bits & INT16_MAX) >> fraction_bits;
  const int one = 1 << fraction_bits;
  const float size = std::ldexp(static_cast<float>((bits % one) + (exponent > 0 ? one : 0)),
                                std::max(exponent, 1) - bias - fraction_bits);
  return bits > INT16_MAX ? -size : size;
}

void range(bp::Call& call) {
  const bp::Value y = call.output(0);
  RangeParams params{sink(y), static_cast<int64_t>(y.size()), 0, 0, 0, 0};
  if (kReals.contains(y.dtype())) {
    params.start = host_real(call.input(0));
    params.delta = host_real(call.input(2));
  } else {
    params.integer_start = call.input_ints(0)[0];
    params.integer_delta = call.input_ints(2)[0];
  }
  stream_of(call).for_each<Kernel::range>(params, params.count);
}

}  // namespace

void declare_movement(bp::Plugin& plugin) {
  plugin.op("Concat", kEverything, [](bp::Call& call) { copy_parts(call, true); })
      .check(check_ranks);
  plugin.op("ConstantOfShape", kEverything, constant_of_shape);
  plugin.op("Expand", kEverything, expand).check(check_ranks);
  plugin.op("Pad", kEverything, pad).check(check_ranks);
  plugin.op("Range", kNumbers, range);
  plugin.op("Slice", kEverything, slice).check(check_ranks);
  plugin.op("Split", kEverything, [](bp::Call& call) { copy_parts(call, false); })
      .check(check_split);
  plugin.op("Tile", kEverything, tile).check(check_ranks);
  plugin.op("Transpose", kEverything, transpose).check(check_ranks);
  plugin.op("Trilu", kEverything, trilu).host_input(1).overwrites(0);
}

}  // namespace bp_cuda
