// Resize: a copy for the nearest pixel, and otherwise one pass of weighted sums for each axis.
#include <backplane/kit/resize.hpp>

#include "families.hpp"
#include "movement/codes.hpp"
#include "reduce/folds.hpp"

namespace backplane::cpu {
namespace {

using bp::ResizeAxis;

struct NearestResize {
  static void check(bp::Call& call) {
    if (call.get_string("mode") != "nearest") bp::refuse("it interpolates, which needs f32");
    bp::check_resize(call);
  }

  MappedCopy specialize(bp::Call& call) const {
    return nearest_copy(call, width_of(call.input(0).dtype()));
  }

  void run(bp::Call& call, const MappedCopy& copy) const {
    copy.run(machine_of(call), call.input(0).data(), call.output(0).data(), nullptr);
  }
};

class BlendedResize {
 public:
  /// Resizes the middle axis of [outer, in, inner].
  struct Pass {
    size_t outer = 1;
    size_t in = 1;
    Blending blending;
    size_t scratch = 0;  ///< Of its result, unless it is the last.
  };
  using Plan = std::vector<Pass>;

  static void check(bp::Call& call) { bp::check_resize(call); }

  Plan specialize(bp::Call& call) const {
    if (call.output(0).size() == 0) return {};
    const std::vector<ResizeAxis> axes = bp::resize_axes(call);
    Shape shape = shape_of(call.input(0));
    size_t size = call.input(0).size();
    Plan plan;
    for (const size_t axis : order_of(axes)) {
      if (!plan.empty()) plan.back().scratch = call.reserve_scratch(size * sizeof(float));
      const size_t inner = dense_strides(shape)[axis];
      const size_t in = std::exchange(shape[axis], axes[axis].out);
      plan.push_back({size / in / inner, in, blending_of(call, axes[axis], inner)});
      size = size / in * shape[axis];
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const Machine& machine = machine_of(call);
    const auto* x = call.input(0).data<float>();
    if (plan.empty()) std::copy_n(x, call.output(0).size(), call.output(0).data<float>());
    for (const Pass& pass : plan) {
      auto* y =
          &pass == &plan.back() ? call.output(0).data<float>() : call.scratch<float>(pass.scratch);
      const size_t out = pass.blending.ends.size();
      const size_t inner = pass.blending.width;
      machine.parallel_ranges(
          pass.outer * out, grain_for(inner), [&](size_t at, size_t end, size_t) {
            for (size_t count = 0; at < end; at += count) {
              count = std::min(out - (at % out), end - at);
              blend_rows(machine, pass.blending, x + (at / out * pass.in * inner), at % out, count,
                         y + (at * inner));
            }
          });
      x = y;
    }
  }

 private:
  /// The axes that change. The innermost is the slowest to resize, so it meets the smallest tensor.
  static std::vector<size_t> order_of(const std::vector<ResizeAxis>& axes) {
    std::vector<size_t> order;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis].out < axes[axis].in) order.push_back(axis);
    }
    for (size_t axis = axes.size(); axis-- > 0;) {
      if (axes[axis].out >= axes[axis].in && !axes[axis].keeps()) order.push_back(axis);
    }
    return order;
  }

  static Blending blending_of(const bp::Call& call, const ResizeAxis& axis, size_t width) {
    bp::ResizeBlend blend = bp::resize_blend(call, axis);
    Blending blending{width, {}, std::move(blend.ends)};
    for (const auto& [pixel, weight] : blend.terms) {
      blending.terms.push_back({pixel * width, weight});
    }
    return blending;
  }
};

}  // namespace

MappedCopy nearest_copy(const bp::Node& node, size_t width) {
  if (node.output(0).size() == 0) return {};
  std::vector<Shape> tables;
  for (const ResizeAxis& axis : bp::resize_axes(node))
    tables.push_back(bp::nearest_pixels(node, axis));
  return {shape_of(node.input(0)), std::move(tables), width};
}

void declare_resize(bp::Plugin& plugin) {
  plugin.op<NearestResize>("Resize", kMovable);
  plugin.op<BlendedResize>("Resize", {DType::f32});
}

}  // namespace backplane::cpu
