#include <algorithm>
#include <backplane/plugin.hpp>

namespace bp = backplane::plugin;

void relu(bp::Call& call) {
  auto x = call.input<float>(0);
  auto y = call.output<float>(0);
  std::transform(x.begin(), x.end(), y.begin(), [](float v) { return std::max(v, 0.0F); });
}

BACKPLANE_PLUGIN("acme", "1.0", plugin) {
  // Declare only what you have. Backplane runs every other op and dtype elsewhere.
  plugin.op("Relu", {bp::DType::f32}, relu);
}
