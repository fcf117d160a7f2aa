// Windows, and the pooling ops, which are nothing more.
#include "ops/window.hpp"

#include <algorithm>

#include "ops/families.hpp"

namespace bp_cuda {
namespace {

class Pool {
 public:
  static void check(bp::Call& call) {
    bp::Window::check(call);
    if (call.output(1) && call.get_int("storage_order") != 0) {
      bp::refuse("cuda's MaxPool does not give column-major indices");
    }
    if (call.get_int("p", 1) < 1 || call.get_int("p") > INT32_MAX) bp::refuse("p is out of range");
  }

  PoolParams specialize(bp::Call& call) const {
    PoolParams params{};
    params.window = window_of(call);
    params.count = static_cast<int64_t>(call.output(0).size());
    params.channels = call.channels_last() ? call.input(0).dim(-1) : 1;
    params.average = call.op() == "AveragePool";
    params.count_padding = call.get_int("count_include_pad") != 0;
    params.power = static_cast<int>(call.get_int("p"));
    return params;
  }

  void run(bp::Call& call, PoolParams params) const {
    params.in = source(call.input(0));
    params.out = sink(call.output(0));
    params.indices = call.output(1).data<int64_t>();
    stream_of(call).for_each<Kernel::pool>(params, params.count);
  }
};

}  // namespace

int32_t window_extent(int64_t extent) {
  if (extent < 0 || extent > INT32_MAX / 8) bp::refuse("the window is too large for cuda");
  return static_cast<int32_t>(extent);
}

Window narrowed(const bp::Window& window) {
  Window w{};
  for (int i = 0; i < bp::Window::kMaxAxes; ++i) {
    const bp::WindowAxis& axis = window.axes[i];
    w.in[i] = window_extent(axis.in);
    w.out[i] = window_extent(axis.out);
    w.kernel[i] = window_extent(axis.kernel);
    w.stride[i] = window_extent(axis.stride);
    w.dilation[i] = window_extent(axis.dilation);
    w.before[i] = window_extent(axis.before);
    w.after[i] = window_extent(std::max<int64_t>(axis.after, 0));
    window_extent(axis.span());
  }
  window_extent(window_extent(int64_t{w.kernel[0]} * w.kernel[1]) * int64_t{w.kernel[2]});
  return w;
}

Weights upload_taps_first(bp::Call& call, bp::Value weights) {
  const char* from = call.constant<char>(weights);
  const Shape shape = shape_of(weights);
  if (from == nullptr || !needs_reordering(shape)) return nullptr;
  const int width = width_of(weights);
  const int64_t channels = shape[1];
  const int64_t taps = product(shape, 2);
  std::vector<char> to(weights.bytes());
  for (int64_t filter = 0; filter < shape[0]; ++filter) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap, from += width) {
        std::copy_n(from, width, &to[((((filter * taps) + tap) * channels) + channel) * width]);
      }
    }
  }
  Weights uploaded = gpu_of(call).upload(to.data(), to.size());
  Matcher(call).packed(weights);
  return uploaded;
}

void declare_pooling(bp::Plugin& plugin) {
  plugin.op<Pool>("AveragePool", kReals).channels_last();
  plugin.op<Pool>("LpPool", kReals).channels_last();
  plugin.op<Pool>("MaxPool", kReals | kBytes).channels_last();
  plugin.op<Pool>("MaxPool",
                  kReals | kBytes);  // A node that gives indices keeps its channels first.
}

}  // namespace bp_cuda
