// A plugin written on the kit: Conv in all its forms, Relu, and the two as one kernel.
#include <backplane/kit/matcher.hpp>
#include <backplane/kit/window.hpp>

namespace bp = backplane::plugin;

namespace {

void relu(bp::Call& call) {
  const auto x = call.input<float>(0);
  std::transform(x.begin(), x.end(), call.output<float>(0).begin(),
                 [](float v) { return std::max(v, 0.0F); });
}

/// x: [pixel][channel]. w: [filter][channel of its group][tap]. y: [place][filter].
template <bool kRelu>
struct Conv {
  static void check(bp::Call& call) { bp::Window::check(call); }

  bp::Window specialize(bp::Call& call) const {
    if (!call.channels_last()) bp::refuse("the rank was not known while planning");
    return bp::Window(call);
  }

  void run(bp::Call& call, const bp::Window& window) const {
    const auto x = call.input<float>(0);
    const auto w = call.input<float>(1);
    const auto bias = call.input<float>(2);
    auto* y = call.node(call.num_nodes() - 1).output(0).data<float>();
    const size_t filters = call.input(1).dim(0);
    const size_t channels = call.input(1).dim(1);
    const size_t filters_per_group = filters / call.get_int("group");
    call.parallel_for(window.places(), [&](size_t place, size_t /*worker*/) {
      for (size_t filter = 0; filter < filters; ++filter) {
        const size_t first = filter / filters_per_group * channels;
        double sum = bias.empty() ? 0 : bias[filter];
        window.for_each_tap(place, [&](size_t tap, size_t pixel) {
          for (size_t c = 0; c < channels; ++c) {
            sum += x[(pixel * window.channels) + first + c] *
                   w[(((filter * channels) + c) * window.taps()) + tap];
          }
        });
        y[(place * filters) + filter] = static_cast<float>(kRelu ? std::max(sum, 0.0) : sum);
      }
    });
  }
};

void fuse(bp::Call& call) {
  bp::Matcher matcher(call);
  for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
    if (!matcher.is(node, "Conv")) continue;
    const auto next = matcher.step(matcher.start(node), "Relu");
    if (next) matcher.propose<Conv<true>>(next->chain.nodes);
  }
}

}  // namespace

BACKPLANE_PLUGIN("convnet", "1.0", plugin) {
  plugin.op<Conv<false>>("Conv", {bp::DType::f32}).channels_last();
  plugin.op("Relu", {bp::DType::f32}, relu);
  plugin.group(fuse);
}
