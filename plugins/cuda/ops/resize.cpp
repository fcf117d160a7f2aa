// Resize. The host works out what each coordinate reads, once for each shape, and one kernel sums.
#include <backplane/kit/resize.hpp>

#include "ops/families.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

/// The lists of every axis, as ResizeAxis has them. The first coordinate serves axes that are left.
struct Tables {
  std::vector<int64_t> starts{0, 1};
  std::vector<ResizeTerm> terms{{0, 1}};

  void add(const bp::Call& call, const bp::ResizeAxis& axis, int64_t stride) {
    const size_t before = terms.size();
    const bp::ResizeBlend blend = bp::resize_blend(call, axis);
    for (const auto& [pixel, weight] : blend.terms) terms.push_back({pixel * stride, weight});
    for (const size_t end : blend.ends) starts.push_back(static_cast<int64_t>(before + end));
  }
};

struct Resize {
  struct Plan {
    ResizeParams params;
    Weights starts, terms;
  };

  static void check(bp::Call& call) {
    check_ranks(call);
    bp::check_resize(call);
    if (call.get_string("mode") != "nearest" && !kReals.contains(call.input(0).dtype())) {
      bp::refuse("cuda interpolates only f32, f16 and bf16");
    }
  }

  Plan specialize(bp::Call& call) const {
    if (call.output(0).size() == 0) return {};
    const Shape shape = shape_of(call.output(0));
    Shape strides = dense_strides(shape_of(call.input(0)));
    Plan plan{};
    Tables tables;
    size_t first[kResizedAxes] = {};
    for (ResizeAxis& axis : plan.params.axes) axis.extent = 1;
    const std::vector<bp::ResizeAxis> axes = bp::resize_axes(call);
    for (size_t i = axes.size(), slot = kResizedAxes; i-- > 0;) {
      if (axes[i].keeps()) continue;
      if (slot-- == 0) bp::refuse("cuda resizes three axes at most");
      plan.params.axes[slot] = {nullptr, nullptr, product(shape, i + 1), shape[i]};
      first[slot] = tables.starts.size() - 1;
      tables.add(call, axes[i], std::exchange(strides[i], 0));
    }
    Gpu& gpu = gpu_of(call);
    plan.starts = gpu.upload(tables.starts.data(), tables.starts.size() * sizeof(int64_t));
    plan.terms = gpu.upload(tables.terms.data(), tables.terms.size() * sizeof(ResizeTerm));
    for (size_t slot = 0; slot < kResizedAxes; ++slot) {
      plan.params.axes[slot].starts = static_cast<int64_t*>(plan.starts.get()) + first[slot];
      plan.params.axes[slot].terms = static_cast<ResizeTerm*>(plan.terms.get());
    }
    plan.params.walk = make_walk(shape, {strides});
    plan.params.width = call.get_string("mode") == "nearest" ? width_of(call.input(0)) : 0;
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    ResizeParams params = plan.params;
    params.in = source(call.input(0));
    params.out = sink(call.output(0));
    stream_of(call).for_each<Kernel::resize>(params, params.walk.count);
  }
};

}  // namespace

void declare_resize(bp::Plugin& plugin) { plugin.op<Resize>("Resize", kMovable); }

}  // namespace bp_cuda
