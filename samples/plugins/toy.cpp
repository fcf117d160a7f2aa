// A plugin with its own memory, a queue, packed weights, a fused group and a custom op.
#include <backplane/kit/matcher.hpp>
#include <numeric>

#include "toy_device.hpp"

namespace toy {
namespace {

void relu(bp::Call& call) {
  const auto x = call.input<float>(0);
  const auto y = call.output<float>(0);
  // `call` is gone by the time the work runs, so the work captures only addresses and sizes.
  stream(call.queue()).launch([x, y] {
    std::transform(x.begin(), x.end(), y.begin(), [](float v) { return std::max(v, 0.0F); });
  });
}

/// MatMul by a weight matrix, and the Relu after it if the two were grouped.
class Linear {
 public:
  static void check(bp::Call& call) {
    const bp::Value weights = call.input(1);
    if (!weights.is_constant() || weights.rank() != 2) bp::refuse("toy needs constant 2-D weights");
  }

  explicit Linear(bp::Call& call) : depth_(call.input(1).dim(0)), columns_(call.input(1).dim(1)) {
    const float* weights = call.constant<float>(call.input(1));
    for (size_t j = 0; j < columns_; ++j) {
      for (size_t k = 0; k < depth_; ++k) transposed_.push_back(weights[(k * columns_) + j]);
    }
    call.packed(call.input(1));
  }

  /// The number of rows.
  size_t specialize(bp::Call& call) const {
    return bp::elements_in(call.input(0), 0, call.input(0).rank() - 1);
  }

  void run(bp::Call& call, size_t rows) const {
    const bool fused = call.num_nodes() > 1;
    const float* x = call.input(0).data<float>();
    float* y = call.node(call.num_nodes() - 1).output(0).data<float>();
    stream(call.queue()).launch([this, x, y, rows, fused] {
      for (size_t i = 0; i < rows * columns_; ++i) {
        const float* row = x + (i / columns_ * depth_);
        const float* column = transposed_.data() + (i % columns_ * depth_);
        const float sum = std::inner_product(row, row + depth_, column, 0.0F);
        y[i] = fused ? std::max(sum, 0.0F) : sum;
      }
    });
  }

 private:
  size_t depth_;
  size_t columns_;
  std::vector<float> transposed_;
};

void fuse(bp::Call& call) {
  bp::Matcher matcher(call);
  for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
    if (!matcher.is(node, "MatMul")) continue;
    const auto next = matcher.step(matcher.start(node), "Relu");
    if (next) matcher.propose<Linear>(next->chain.nodes);
  }
}

void row_sum_shape(bp::Call& call) {
  const bp::Value x = call.input(0);
  if (x.rank() >= 0 && x.rank() != 2) bp::invalid("RowSum takes a matrix");
  call.set_output(call.output(0), x.dtype(), {x.dim(0)});
}

void row_sum(bp::Call& call) {
  const auto x = call.input<float>(0);
  const auto y = call.output<float>(0);
  stream(call.queue()).launch([x, y, width = call.input(0).dim(1)] {
    const float* row = x.data();
    for (float& sum : y) {
      sum = std::accumulate(row, row + width, 0.0F);
      row += width;
    }
  });
}

void declare(bp::Plugin& plugin) {
  const bp::DTypes f32 = {bp::DType::f32};
  plugin.devices([f32] { return std::vector<bp::DeviceInfo>{{"toy-0", "A toy accelerator", f32}}; },
                 [](const bp_device_info&) { return std::make_unique<Device>(); });
  plugin.op("Relu", f32, relu).overwrites(0);
  plugin.op<Linear>("MatMul", f32);
  plugin.group(fuse);
  plugin.op("RowSum", f32, row_sum).domain("com.example").infer(row_sum_shape);
}

}  // namespace
}  // namespace toy

BACKPLANE_PLUGIN("toy", "1.0", plugin) { toy::declare(plugin); }
