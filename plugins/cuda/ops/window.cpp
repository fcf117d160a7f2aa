// Windows, and the pooling ops, which are nothing more.
#include "ops/window.hpp"

#include "ops/families.hpp"

namespace bp_cuda {
namespace {

class Pool {
 public:
  static void check(bp::Call& call) {
    bp::Window::check(call);
    if (call.output(1)) bp::refuse("cuda's MaxPool does not give indices");
  }

  PoolParams specialize(bp::Call& call) const {
    PoolParams params{};
    params.window = window_of(call);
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

Window window_of(const bp::Node& node) {
  const auto narrow = [](int64_t extent) {
    // Small enough that no sum of them overflows in a kernel.
    if (extent < 0 || extent > INT32_MAX / 8) bp::refuse("the window is too large for cuda");
    return static_cast<int32_t>(extent);
  };
  const bp::Window window(node);
  Window w{};
  for (int i = 0; i < bp::Window::kMaxAxes; ++i) {
    const bp::WindowAxis& axis = window.axes[i];
    w.in[i] = narrow(axis.in);
    w.out[i] = narrow(axis.out);
    w.kernel[i] = narrow(axis.kernel);
    w.stride[i] = narrow(axis.stride);
    w.dilation[i] = narrow(axis.dilation);
    w.before[i] = narrow(axis.before);
    w.after[i] = narrow(axis.after);
    narrow(axis.span());
  }
  narrow(narrow(int64_t{w.kernel[0]} * w.kernel[1]) * int64_t{w.kernel[2]});
  return w;
}

void declare_pooling(bp::Plugin& plugin) {
  plugin.op<Pool>("AveragePool", kReals).channels_last();
  plugin.op<Pool>("MaxPool", kReals | kBytes).channels_last();
}

}  // namespace bp_cuda
