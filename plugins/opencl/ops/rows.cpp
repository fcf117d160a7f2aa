// Ops that combine elements along axes: reductions, softmax and the norms.
#include <algorithm>

#include "ops/families.hpp"
#include "ops/launch.hpp"
#include "ops/walk.hpp"

namespace bp_opencl {
namespace {

/// A flag for each axis.
using Axes = std::vector<bool>;

/// A walk over the axes that are kept, and one over those that are combined.
struct Rows {
  Walk rows;
  Walk row;
};

Axes axes_between(bp::Value value, size_t begin, size_t end = SIZE_MAX) {
  Axes axes(value.rank());
  for (size_t axis = begin; axis < std::min(end, axes.size()); ++axis) axes[axis] = true;
  return axes;
}

Rows split_axes(const Shape& shape, const Axes& combined, const std::vector<Shape>& strides) {
  Shape kept = shape;
  Shape along = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) (combined[axis] ? kept : along)[axis] = 1;
  return {make_walk(kept, strides), make_walk(along, strides)};
}

Rows rows_of(bp::Value value, const Axes& combined) {
  const Shape shape = narrow_shape(value);
  return split_axes(shape, combined, {dense_strides(shape)});
}

template <int kOp>
Work reduce(bp::Call& call) {
  return [walks = rows_of(call.input(0), reduced_axes(call))](const Launch& run) {
    run.for_rows("reduce", walks.rows.count,
                 {walks.rows, walks.row, kOp, run.input(0), run.output(0)});
  };
}

Work softmax(bp::Call& call) {
  const bp::Value x = call.input(0);
  const size_t axis = from_front(call.get_int("axis"), x.rank());
  return [walks = rows_of(x, axes_between(x, axis, axis + 1))](const Launch& run) {
    run.for_rows("softmax", walks.rows.count, {walks.rows, walks.row, run.input(0), run.output(0)});
  };
}

Work normalize(bp::Call& call) {
  const bp::Value x = call.input(0);
  const Rows walks =
      split_axes(narrow_shape(x), axes_between(x, from_front(call.get_int("axis"), x.rank())),
                 {broadcast_strides(narrow_shape(call.input(1)), x.rank()),
                  broadcast_strides(narrow_shape(call.input(2)), x.rank())});
  const int centered = call.op() == "LayerNormalization" ? 1 : 0;
  const float epsilon = call.get_float("epsilon");
  return [=](const Launch& run) {
    run.for_rows("normalize_rows", walks.rows.count,
                 {walks.rows, walks.row, centered, epsilon, run.input(0), run.input(1),
                  run.input(2), run.output(0), run.output(1), run.output(2)});
  };
}

}  // namespace

void declare_rows(bp::Plugin& plugin) {
  plugin.op<Planned<reduce<kMean>>>("GlobalAveragePool", kF32);
  plugin.op<Planned<normalize>>("LayerNormalization", kF32).overwrites(0);
  plugin.op<Planned<normalize>>("RMSNormalization", kF32).overwrites(0);
  plugin.op<Planned<reduce<kMax>>>("ReduceMax", kF32);
  plugin.op<Planned<reduce<kMean>>>("ReduceMean", kF32);
  plugin.op<Planned<reduce<kSum>>>("ReduceSum", kF32);
  plugin.op<Planned<softmax>>("Softmax", kF32).overwrites(0);
}

}  // namespace bp_opencl
