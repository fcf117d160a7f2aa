// Ops that only copy elements.
#include "ops/families.hpp"
#include "ops/launch.hpp"
#include "ops/walk.hpp"

namespace bp_opencl {
namespace {

Work rearrange(bp::Call& call) {
  narrow_shape(call.input(0));
  const bp::Strided from = strided_source(call);
  const Walk walk = make_walk(from.shape, {from.strides, dense_strides(from.shape)});
  return [walk, first = from.offset](const Launch& run) {
    run.for_elements("copy", walk.count, {walk, run.input(0) + first, run.output(0)});
  };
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
  const Shape outer = dense_strides(narrow_shape(whole));
  const size_t axis = from_front(call.get_int("axis"), whole.rank());
  std::vector<Piece> list;
  int64_t first = 0;
  for (size_t i = 0; i < (kJoins ? call.num_inputs() : call.num_outputs()); ++i) {
    const Shape shape = narrow_shape(kJoins ? call.input(i) : call.output(i));
    const Shape inner = dense_strides(shape);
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
  const Shape shape = narrow_shape(call.input(0));
  const size_t axis = from_front(call.get_int("axis"), shape.size());
  const int64_t length = shape[axis];
  const int64_t inner = product(shape, axis + 1);
  const Walk walk =
      make_walk({product(shape, 0, axis), product(narrow_shape(call.input(1))), inner},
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
  plugin.op<Planned<rearrange>>("Expand", kF32);
  plugin.op<Planned<gather>>("Gather", kF32).types({bp::DType::i32, bp::DType::i64}).host_input(1);
  plugin.op<Planned<rearrange>>("Slice", kF32);
  plugin.op<Planned<pieces<false>>>("Split", kF32).check(require_every_output);
  plugin.op<Planned<rearrange>>("Transpose", kF32);
}

}  // namespace bp_opencl
