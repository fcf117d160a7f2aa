// Ops that only copy elements.
#include <algorithm>

#include "ops/families.hpp"
#include "ops/launch.hpp"
#include "ops/walk.hpp"

namespace bp_opencl {
namespace {

/// Fills the output from the input, which is read with these strides from element `first` on.
Work read_strided(const bp::Call& call, const Dims& strides, int64_t first = 0) {
  const Dims shape = shape_of(call.output(0));
  return [first, walk = make_walk(shape, {strides, dense_strides(shape)})](const Launch& run) {
    run.for_elements("copy", walk.count, {walk, run.input(0) + first, run.output(0)});
  };
}

Work transpose(bp::Call& call) {
  const Dims dense = dense_strides(shape_of(call.input(0)));
  const auto order = call.get_ints("perm");
  Dims strides(dense.rbegin(), dense.rend());
  for (size_t i = 0; i < order.size(); ++i) strides[i] = dense[axis_of(call.input(0), order[i])];
  return read_strided(call, strides);
}

Work expand(bp::Call& call) {
  return read_strided(call, broadcast_strides(call.input(0), call.output(0).rank()));
}

Work slice(bp::Call& call) {
  const Dims shape = shape_of(call.input(0));
  const Dims starts = call.input_ints(1);
  const Dims axes = call.input_ints(3);
  const Dims steps = call.input_ints(4);
  Dims strides = dense_strides(shape);
  int64_t first = 0;
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t axis = axes.empty() ? i : axis_of(call.input(0), axes[i]);
    const int64_t start = starts[i] < 0 ? starts[i] + shape[axis] : starts[i];
    first += std::max<int64_t>(std::min(start, shape[axis] - 1), 0) * strides[axis];
    // A step that is never taken may be of any size.
    if (!steps.empty() && call.output(0).dim(axis) > 1) strides[axis] *= steps[i];
  }
  return read_strided(call, strides, first);
}

/// One of the tensors that lie side by side in a larger one.
struct Piece {
  Walk walk;
  int64_t first;  ///< In the larger one.
};

/// Concat and Split.
template <bool kJoins>
Work pieces(bp::Call& call) {
  const bp::Value whole = kJoins ? call.output(0) : call.input(0);
  const Dims outer = dense_strides(shape_of(whole));
  const size_t axis = axis_of(whole, call.get_int("axis"));
  std::vector<Piece> list;
  int64_t first = 0;
  for (size_t i = 0; i < (kJoins ? call.num_inputs() : call.num_outputs()); ++i) {
    const Dims shape = shape_of(kJoins ? call.input(i) : call.output(i));
    const Dims inner = dense_strides(shape);
    list.push_back({make_walk(shape, {kJoins ? inner : outer, kJoins ? outer : inner}), first});
    first += shape[axis] * outer[axis];
  }
  return [list](const Launch& run) {
    for (size_t i = 0; i < list.size(); ++i) {
      const auto& [walk, start] = list[i];
      const Operand from = kJoins ? run.input(i) : run.input(0) + start;
      const Operand to = kJoins ? run.output(0) + start : run.output(i);
      run.for_elements("copy", walk.count, {walk, from, to});
    }
  };
}

void require_every_output(bp::Call& call) {
  for (size_t i = 0; i < call.num_outputs(); ++i) {
    if (!call.output(i)) bp::refuse("one of its outputs is left out");
  }
}

/// The indices are read on the host, where one that is out of range can fail the run by name.
Work gather(bp::Call& call) {
  const Dims shape = shape_of(call.input(0));
  const size_t axis = axis_of(call.input(0), call.get_int("axis"));
  const int64_t length = shape[axis];
  const int64_t inner = product(part(shape, axis + 1));
  const Walk walk =
      make_walk({product(part(shape, 0, axis)), product(shape_of(call.input(1))), inner},
                {{length * inner, 0, 1}, {0, 1, 0}});
  return [=](const Launch& run) {
    std::vector<int> starts;
    for (const int64_t index : run.call().input_ints(1)) {
      if (index < -length || index >= length) {
        bp::invalid("index " + std::to_string(index) + " is outside an axis of " +
                    std::to_string(length));
      }
      starts.push_back(static_cast<int>((index < 0 ? index + length : index) * inner));
    }
    const Owned<cl_mem> buffer = run.upload(starts);
    run.for_elements("gather", walk.count,
                     {walk, run.input(0), Operand{buffer.get(), 0}, run.output(0)});
  };
}

}  // namespace

void declare_movement(bp::Plugin& plugin) {
  plugin.op<Planned<pieces<true>>>("Concat", kF32);
  plugin.op<Planned<expand>>("Expand", kF32);
  plugin.op<Planned<gather>>("Gather", kF32).types({bp::DType::i32, bp::DType::i64}).host_input(1);
  plugin.op<Planned<slice>>("Slice", kF32);
  plugin.op<Planned<pieces<false>>>("Split", kF32).check(require_every_output);
  plugin.op<Planned<transpose>>("Transpose", kF32);
}

}  // namespace bp_opencl
