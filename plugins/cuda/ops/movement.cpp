// Ops that rearrange or generate elements.
#include <backplane/kit/blocks.hpp>

#include "ops/families.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

void rearrange(bp::Call& call) {
  copy_dense(stream_of(call), call.input(0), strided_source(call), call.output(0).data());
}

void move_blocks(bp::Call& call) {
  copy_dense(stream_of(call), call.input(0), block_source(call), call.output(0).data());
}

/// Copies each of `count` parts to its place in the whole, or out of it.
void copy_parts(bp::Call& call, bool joining) {
  const bp::Value whole = joining ? call.output(0) : call.input(0);
  const size_t axis = from_front(call.get_int("axis"), whole.rank());
  const int width = width_of(whole);
  const Shape strides = dense_strides(shape_of(whole));
  void* place = whole.data();
  for (size_t i = 0; i < (joining ? call.num_inputs() : call.num_outputs()); ++i) {
    const bp::Value part = joining ? call.input(i) : call.output(i);
    const Shape shape = shape_of(part);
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
  const Shape shape = shape_of(x);
  const Shape pads = call.input_ints(1);
  const Shape axes = call.input_ints(3);
  Shape before(shape.size());
  Shape after(shape.size());
  for (size_t i = 0; i < pads.size() / 2; ++i) {
    const size_t axis = axes.empty() ? i : from_front(axes[i], x.rank());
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

void center_crop_pad(bp::Call& call) {
  const bp::Value x = call.input(0);
  Shape before = shape_of(call.output(0));
  Shape after = before;
  for (int axis = 0; axis < x.rank(); ++axis) {
    before[axis] = (before[axis] - x.dim(axis)) / 2;
    after[axis] -= x.dim(axis) + before[axis];
  }
  copy_padded(stream_of(call), shape_of(x), width_of(x), x.data(), before, after, PadMode::constant,
              nullptr, call.output(0).data());
}

void trilu(bp::Call& call) {
  const bp::Value x = call.input(0);
  const auto count = static_cast<int64_t>(x.size());
  const Shape diagonal = call.input_ints(1);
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

void range(bp::Call& call) {
  const bp::Value y = call.output(0);
  RangeParams params{sink(y), static_cast<int64_t>(y.size()), 0, 0, 0, 0};
  if (y.dtype() == bp::DType::f64) {
    params.start = call.input<double>(0)[0];
    params.delta = call.input<double>(2)[0];
  } else if (kReals.contains(y.dtype())) {
    params.start = to_float(y.dtype(), call.input(0).data());
    params.delta = to_float(y.dtype(), call.input(2).data());
  } else {
    params.integer_start = call.input_ints(0)[0];
    params.integer_delta = call.input_ints(2)[0];
  }
  stream_of(call).for_each<Kernel::range>(params, params.count);
}

}  // namespace

void declare_movement(bp::Plugin& plugin) {
  for (const char* op : {"Expand", "Slice", "Tile", "Transpose"}) {
    plugin.op(op, kMovable, rearrange).check(check_ranks);
  }
  for (const char* op : {"DepthToSpace", "SpaceToDepth"}) plugin.op(op, kMovable, move_blocks);
  plugin.op("CenterCropPad", kMovable, center_crop_pad).check(check_ranks);
  plugin.op("Concat", kMovable, [](bp::Call& call) { copy_parts(call, true); }).check(check_ranks);
  plugin.op("ConstantOfShape", kMovable, constant_of_shape);
  plugin.op("Pad", kMovable, pad).check(check_ranks);
  plugin.op("Range", kNumbers | kDouble, range);
  plugin.op("Split", kMovable, [](bp::Call& call) { copy_parts(call, false); }).check(check_split);
  plugin.op("Trilu", kMovable, trilu).host_input(1).overwrites(0);
}

}  // namespace bp_cuda
