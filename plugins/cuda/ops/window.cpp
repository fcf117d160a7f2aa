// Windows, and the pooling ops, which are nothing more.
#include "ops/window.hpp"

#include <algorithm>

#include "ops/families.hpp"

namespace bp_cuda {
namespace {

constexpr int kSpatialAxes = 3;

class Pool {
 public:
  static void check(bp::Call& call) {
    check_spatial_rank(call);
    if (call.output(1)) bp::refuse("cuda's MaxPool does not give indices");
  }

  PoolParams specialize(bp::Call& call) const {
    PoolParams params{};
    params.window = window_of(call, call.get_ints("kernel_shape").to_vector());
    params.count = static_cast<int64_t>(call.output(0).size());
    params.channels = call.channels_last() ? call.input(0).dim(-1) : 1;
    params.average = call.op() == "AveragePool";
    params.count_padding = call.get_int("count_include_pad") != 0;
    return params;
  }

  void run(bp::Call& call, PoolParams params) const {
    params.in = source(call.input(0));
    params.out = sink(call.output(0));
    stream_of(call).for_each<Kernel::pool>(params, params.count);
  }
};

}  // namespace

void check_spatial_rank(bp::Call& call) {
  if (call.input(0).rank() > 2 + kSpatialAxes) bp::refuse("cuda takes up to three spatial axes");
}

Window window_of(const bp::Node& node, const Dims& kernel) {
  if (kernel.size() > kSpatialAxes) bp::refuse("cuda takes up to three spatial axes");
  const auto narrow = [](int64_t extent) {
    // Small enough that no sum of them overflows in a kernel.
    if (extent < 0 || extent > INT32_MAX / 8) bp::refuse("the window is too large for cuda");
    return static_cast<int32_t>(extent);
  };
  const auto attribute = [&](const char* name, size_t i, int64_t absent) {
    const auto values = node.get_ints(name);
    return narrow(i < values.size() ? values[i] : absent);
  };
  const std::string_view auto_pad = node.get_string("auto_pad", "NOTSET");
  Window w{{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {}, {}};
  for (size_t i = 0; i < kernel.size(); ++i) {
    const size_t at = kSpatialAxes - kernel.size() + i;
    const size_t axis = i + (node.channels_last() ? 1 : 2);
    w.in[at] = narrow(node.input(0).shape()[axis]);
    w.out[at] = narrow(node.output(0).shape()[axis]);
    w.kernel[at] = narrow(kernel[i]);
    w.stride[at] = attribute("strides", i, 1);
    w.dilation[at] = attribute("dilations", i, 1);
    const int64_t reach = narrow(((kernel[i] - 1) * w.dilation[at]) + 1);
    if (auto_pad == "NOTSET") {
      w.before[at] = attribute("pads", i, 0);
      w.after[at] = attribute("pads", i + kernel.size(), 0);
    } else if (auto_pad != "VALID") {
      const int64_t needed = (int64_t{w.out[at] - 1} * w.stride[at]) + reach - w.in[at];
      const int32_t total = narrow(std::max<int64_t>(needed, 0));
      w.before[at] = auto_pad == "SAME_UPPER" ? total / 2 : total - (total / 2);
      w.after[at] = total - w.before[at];
    }
  }
  narrow(narrow(int64_t{w.kernel[0]} * w.kernel[1]) * int64_t{w.kernel[2]});
  return w;
}

void declare_pooling(bp::Plugin& plugin) {
  plugin.op<Pool>("AveragePool", kReals).channels_last();
  plugin.op<Pool>("MaxPool", kReals).channels_last();
}

}  // namespace bp_cuda
