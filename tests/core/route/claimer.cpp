// A plugin whose table is empty, and which claims Neg followed by Relu.
#include <backplane/kit/matcher.hpp>

namespace bp = backplane::plugin;

namespace {

struct NegRelu {
  void run(bp::Call& call) const {
    float* y = call.node(1).output(0).data<float>();
    for (const float x : call.input<float>(0)) *y++ = std::max(-x, 0.0F);
  }
};

void claim(bp::Call& call) {
  bp::Matcher matcher(call);
  for (int32_t n = 0; n < matcher.num_nodes(); ++n) {
    if (!matcher.is(n, "Neg") || matcher.node(n).input(0).dtype() != bp::DType::f32) continue;
    const int32_t next = matcher.sole_reader(matcher.node(n).output(0));
    if (matcher.is(next, "Relu")) matcher.propose<NegRelu>({n, next});
  }
}

}  // namespace

BACKPLANE_PLUGIN("claimer", "1.0", plugin) { plugin.claim(claim); }
