// MaxPool, AveragePool and LpPool.
#include "families.hpp"
#include "reduce/wide_pool.hpp"

namespace backplane::cpu {
namespace {

/// One node; or a MaxPool between quantizers that cancel, which then runs on the codes.
struct Pool {
  static bp::Node pool_of(const bp::Call& call) { return call.node(call.num_nodes() / 2); }

  static void check(bp::Call& call) {
    check_window(pool_of(call));
    if (pool_of(call).output(1)) bp::refuse("it needs the indices");
    if (const int64_t p = call.get_int("p", 1); p != 1 && p != 2) bp::refuse("p is not 1 or 2");
  }

  static Pooling::Kind kind_of(bp::Node node) {
    using Kind = Pooling::Kind;
    if (node.op() == "MaxPool") return Kind::max;
    if (node.op() == "LpPool") return node.get_int("p") == 1 ? Kind::l1 : Kind::l2;
    return node.get_int("count_include_pad") != 0 ? Kind::average_with_padding : Kind::average;
  }

  Pooling specialize(bp::Call& call) const {
    const bp::Node node = pool_of(call);
    const Pooling pooling{window_of(node), kind_of(node), call.input(0).dtype()};
    if (is_wide(pooling)) {
      call.reserve_scratch(wide_pool_scratch_bytes(machine_of(call), pooling.window));
    }
    return pooling;
  }

  void run(bp::Call& call, const Pooling& pooling) const {
    const Machine& machine = machine_of(call);
    const Window& window = pooling.window;
    void* y = call.node(call.num_nodes() - 1).output(0).data();
    if (is_wide(pooling)) {
      return wide_pool(machine, pooling, call.input(0).data<float>(), static_cast<float*>(y),
                       call.scratch<float>());
    }
    const size_t grain = 2 * grain_for(window.width().out * window.channels * window.taps());
    machine.parallel_ranges(window.lines(), grain, [&](size_t begin, size_t end, size_t) {
      pool_lines(machine, pooling, call.input(0).data(), y, begin, end);
    });
  }
};

}  // namespace

void declare_pools(bp::Plugin& plugin, const Machine& machine) {
  plugin.op<Pool>("MaxPool", machine.product_dtypes() | bp::kByteDTypes).channels_last();
  plugin.op<Pool>("AveragePool", machine.product_dtypes()).channels_last();
  plugin.op<Pool>("LpPool", {DType::f32}).channels_last();
}

void group_quantized_pools(Matcher& matcher) {
  for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
    if (!matcher.is(node, "MaxPool")) continue;
    Chain chain = matcher.start(node);
    const auto x = take_dequantize(matcher, matcher.node(node).input(0), chain.nodes);
    const auto y = take_quantize(matcher, chain);
    if (x && y && chain.nodes.size() == 3 && x->value.dtype() == y->value.dtype() &&
        per_tensor(matcher, *x) == per_tensor(matcher, *y)) {
      matcher.propose<Pool>(chain.nodes);
    }
  }
}

}  // namespace backplane::cpu
