// Ops that write at indices which are on the device. Where several updates have one place, they
// take effect in their order, as on a CPU.
#include "ops/families.hpp"
#include "ops/ordering.hpp"

namespace bp_cuda {
namespace {

ScatterMode mode_of(const bp::Call& call) {
  const std::string_view name = call.get_string("reduction");
  return name == "add"    ? ScatterMode::add
         : name == "mul"  ? ScatterMode::mul
         : name == "max"  ? ScatterMode::max
         : name == "min"  ? ScatterMode::min
         : name == "mean" ? ScatterMode::mean
                          : ScatterMode::replace;
}

/// Where the updates go, in slices of `slice` elements.
struct Targets {
  TargetParams params;
  int64_t slice;
};

Targets element_targets(const bp::Call& call) {
  const Shape shape = shape_of(call.input(1));
  const size_t axis = from_front(call.get_int("axis"), call.input(0).rank());
  TargetParams p{};
  p.walk = make_walk(shape, {strides_beside(call, axis), dense_strides(shape)});
  p.depth = 1;
  p.extent[0] = call.input(0).shape()[axis];
  p.stride[0] = product(shape_of(call.input(0)), axis + 1);
  return {p, 1};
}

/// `tuples` of `depth` indices each pick along the first axes of `data`.
Targets tuple_targets(const Shape& data, int64_t tuples, int64_t depth) {
  require_rank(depth, kMaxRank);
  TargetParams p{};
  p.walk = make_walk({tuples}, {{0}, {depth}});
  p.depth = static_cast<int>(depth);
  for (int axis = 0; axis < p.depth; ++axis) {
    p.extent[axis] = data[axis];
    p.stride[axis] = product(data, axis + 1, depth);
  }
  return {p, product(data, depth)};
}

/// ScatterElements, ScatterND, and MaxUnpool, which scatters input 0 over zeros.
struct Scatter {
  struct Plan {
    Targets targets;
    Sorter sorter;
    int64_t slices;
    size_t owners;
  };

  static void check(bp::Call& call) {
    check_ranks(call);
    const bp::DType dtype = call.input(0).dtype();
    const ScatterMode mode = mode_of(call);
    if (mode != ScatterMode::replace && dtype == bp::DType::f64) {
      bp::refuse("cuda does not combine updates of f64");
    }
    if (mode == ScatterMode::mean && !kReals.contains(dtype)) {
      bp::refuse("cuda does not average updates of integers");
    }
  }

  static bool unpools(const bp::Call& call) { return call.op() == "MaxUnpool"; }
  static bp::Value updates(const bp::Call& call) { return call.input(unpools(call) ? 0 : 2); }

  static Targets targets_of(const bp::Call& call) {
    const Shape indices = shape_of(call.input(1));
    if (unpools(call)) return tuple_targets({count_of(call.output(0))}, product(indices), 1);
    if (call.op() == "ScatterElements") return element_targets(call);
    return tuple_targets(shape_of(call.input(0)), product(indices, 0, indices.size() - 1),
                         indices.back());
  }

  Plan specialize(bp::Call& call) const {
    const Targets targets = targets_of(call);
    const int64_t count = targets.params.walk.count;
    if (count > INT32_MAX) bp::refuse("there are more updates than cuda takes");
    if (count_of(updates(call)) != count * targets.slice) {
      bp::invalid("the updates' shape does not fit the indices'");
    }
    const bool replaces = mode_of(call) == ScatterMode::replace && count * targets.slice > 0;
    const int64_t slices = replaces ? count_of(call.output(0)) / targets.slice : 0;
    return {targets, Sorter(call, 1, count), slices,
            call.reserve_scratch(slices * sizeof(int32_t))};
  }

  void run(bp::Call& call, const Plan& plan) const {
    Stream& stream = stream_of(call);
    const bp::Value y = call.output(0);
    if (unpools(call)) {
      clear(stream, y);
    } else {
      copy_broadcast(stream, call.input(0), shape_of(y), y.data());
    }
    const ScatterMode mode = mode_of(call);
    TargetParams find = plan.targets.params;
    const int64_t count = find.walk.count;
    find.indices = source(call.input(1));
    find.targets = plan.sorter.entries(call);
    find.owners = plan.slices > 0 ? call.scratch<int32_t>(plan.owners) : nullptr;
    find.fault = stream.fault_word();
    stream.for_each<Kernel::fill>({find.owners, plan.slices, 0, sizeof(int32_t)}, plan.slices);
    stream.for_each<Kernel::find_targets>(find, count);
    const Entry* targets =
        mode == ScatterMode::replace ? find.targets : plan.sorter.sort(call, count);
    stream.for_each<Kernel::scatter>({targets, find.owners, source(updates(call)), sink(y), count,
                                      plan.targets.slice, width_of(y), mode},
                                     count * plan.targets.slice);
  }
};

}  // namespace

void declare_scatters(bp::Plugin& plugin) {
  plugin.op<Scatter>("MaxUnpool", kReals);
  plugin.op<Scatter>("ScatterElements", kMovable).types(kIndices);
  plugin.op<Scatter>("ScatterND", kMovable).types(kIndices);
}

}  // namespace bp_cuda
