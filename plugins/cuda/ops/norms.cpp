// The norms. A layer or RMS norm also takes the Add before it, and the Casts around both.
#include <algorithm>

#include "ops/fusion.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

bool is_row_norm(const Matcher& matcher, int32_t node) {
  return matcher.is(node, "LayerNormalization") || matcher.is(node, "RMSNormalization");
}

/// A weight's Cast is left for the core to compute once.
bool is_real_cast(const Matcher& matcher, int32_t node, bp::DType f32_side) {
  if (!matcher.is(node, "Cast") || f32_side != bp::DType::f32) return false;
  const bp::Node cast = matcher.node(node);
  return !cast.foldable() && kReals.contains(cast.input(0).dtype()) &&
         kReals.contains(cast.output(0).dtype());
}

/// A norm and its neighbours. Values are indices into the graph, or -1.
struct NormGroup {
  std::vector<int32_t> nodes;
  int32_t norm = -1;
  int32_t in = -1, residual = -1, sum = -1, converted = -1;
};

/// Looks through a Cast to f32, which the kernel's loads do anyway.
int32_t before_widening(const Matcher& matcher, bp::Value value, NormGroup& group) {
  const int32_t cast = matcher.producer(value);
  if (matcher.sole_reader(value) < 0 || !is_real_cast(matcher, cast, value.dtype())) {
    return value.index();
  }
  group.nodes.push_back(cast);
  return matcher.node(cast).input(0).index();
}

NormGroup match(const Matcher& matcher, int32_t norm) {
  NormGroup group{{norm}, norm};
  const bp::Node node = matcher.node(norm);
  const bp::Value x = node.input(0);
  const int32_t add = matcher.producer(x);
  if (matcher.is(add, "Add") && x != node.input(1) && x != node.input(2) &&
      same_shape(matcher.node(add).input(0), matcher.node(add).input(1))) {
    group.nodes.push_back(add);
    group.sum = x.index();
    group.in = before_widening(matcher, matcher.node(add).input(0), group);
    group.residual = before_widening(matcher, matcher.node(add).input(1), group);
  } else {
    group.in = before_widening(matcher, x, group);
  }
  const bp::Value y = node.output(0);
  for (const int32_t reader : matcher.readers(y)) {
    if (!is_real_cast(matcher, reader, y.dtype())) continue;
    group.nodes.push_back(reader);
    group.converted = matcher.node(reader).output(0).index();
    break;
  }
  return group;
}

void launch(bp::Call& call, NormParams& p, int64_t rows) {
  const auto written = [](Sink to) { return Source{to.data, to.type}; };
  p.quads = p.length % 4 == 0 && quad_aligned({p.in, p.residual, p.scale, p.bias, written(p.sum),
                                               written(p.out), written(p.converted)});
  stream_of(call).launch<Kernel::norm>(p, rows, threads_for((p.length + 3) / 4));
}

class RowNorm {
 public:
  struct Plan {
    int64_t rows, length;
    /// Whether the scale and the bias are first broadcast to the input's shape, and where to.
    bool expands;
    size_t weights[2];
  };

  static void check(bp::Call& call) { check_ranks(call); }

  explicit RowNorm(bp::Call& call) {
    const Matcher matcher(call);
    int32_t norm = 0;
    while (!is_row_norm(matcher, norm)) ++norm;
    group_ = match(matcher, norm);
    if (group_.nodes.size() != call.num_nodes()) bp::refuse("the norm cannot take its neighbours");
  }

  Plan specialize(bp::Call& call) const {
    const bp::Node node = call.node(group_.norm);
    const bp::Value x = node.input(0);
    if (group_.residual >= 0 && !same_shape(call.value(group_.in), call.value(group_.residual))) {
      bp::refuse("the Add before the norm broadcasts");
    }
    const Shape shape = shape_of(x);
    const size_t axis = from_front(node.get_int("axis"), x.rank());
    Plan plan{product(shape, 0, axis), product(shape, axis), false, {}};
    for (const bp::Value weights : {node.input(1), node.input(2)}) {
      if (!weights) continue;
      const Shape own = shape_of(weights);
      const size_t leading = own.size() - std::min(own.size(), shape.size() - axis);
      plan.expands |= product(own, 0, leading) != 1 || product(own) != plan.length;
    }
    for (size_t i = 0; i < 2 && plan.expands; ++i) {
      plan.weights[i] = call.reserve_scratch(x.size() * sizeof(float));
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const bp::Node node = call.node(group_.norm);
    const auto weights = [&](size_t i) {
      const bp::Value value = node.input(i + 1);
      if (!value || !plan.expands) return source(value);
      copy_broadcast(stream_of(call), value, shape_of(node.input(0)),
                     call.scratch(plan.weights[i]));
      return Source{call.scratch(plan.weights[i]), type_of(value)};
    };
    NormParams params{};
    params.in = source(call.value(group_.in));
    params.residual = source(call.value(group_.residual));
    params.scale = weights(0);
    params.bias = weights(1);
    params.sum = sink(call.value(group_.sum));
    params.out = sink(node.output(0));
    params.converted = sink(call.value(group_.converted));
    params.mean = sink(node.output(1));
    params.inverse_deviation = sink(node.output(2));
    params.length = params.group_step = plan.length;
    params.groups = plan.expands ? plan.rows : 1;
    params.repeat = 1;
    params.epsilon = node.get_float("epsilon");
    params.centre = node.op() == "LayerNormalization";
    launch(call, params, plan.rows);
  }

 private:
  NormGroup group_;
};

/// Instance norm is group norm with a group for each channel.
void channel_norm(bp::Call& call) {
  const Shape shape = shape_of(call.input(0));
  NormParams params{};
  params.in = source(call.input(0));
  params.scale = source(call.input(1));
  params.bias = source(call.input(2));
  params.out = sink(call.output(0));
  params.groups = call.get_int("num_groups", shape[1]);
  params.group_step = shape[1] / params.groups;
  params.repeat = product(shape, 2);
  params.length = params.group_step * params.repeat;
  params.epsilon = call.get_float("epsilon");
  params.centre = true;
  launch(call, params, shape[0] * params.groups);
}

void local_response(bp::Call& call) {
  const bp::Value x = call.input(0);
  const bp::AxisSplit split = split_at(x, call.channels_last() ? -1 : 1);
  const int64_t size = call.get_int("size");
  stream_of(call).for_each<Kernel::local_response>(
      {source(x), sink(call.output(0)), count_of(x), static_cast<int64_t>(split.length),
       static_cast<int64_t>(split.inner), size, call.get_float("alpha") / static_cast<float>(size),
       call.get_float("beta"), call.get_float("bias")},
      count_of(x));
}

}  // namespace

void declare_norms(bp::Plugin& plugin) {
  plugin.op("GroupNormalization", kReals, channel_norm);
  plugin.op("InstanceNormalization", kReals, channel_norm);
  plugin.op("LRN", kReals, local_response).channels_last();
  plugin.op<RowNorm>("LayerNormalization", kReals).types({bp::DType::f32, bp::DType::bf16});
  plugin.op<RowNorm>("RMSNormalization", kReals).types(kReals);
}

void group_norm(Matcher& matcher, int32_t node) {
  if (is_row_norm(matcher, node)) propose<RowNorm>(matcher, match(matcher, node).nodes);
}

}  // namespace bp_cuda
