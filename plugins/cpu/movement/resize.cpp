// Resize: a copy for the nearest pixel, and otherwise one pass of weighted sums for each axis.
#include <cmath>
#include <numeric>

#include "families.hpp"
#include "movement/codes.hpp"
#include "reduce/folds.hpp"

namespace backplane::cpu {
namespace {

enum Input : size_t { kImage, kRoi, kScales, kSizes };

/// One axis. Its scale is kept as a fraction, so that whole coordinates come out whole.
struct Scaling {
  int64_t in;
  int64_t out;
  double numerator = 1;
  double denominator = 1;

  double scale() const { return numerator / denominator; }
  bool keeps() const { return in == out && numerator == denominator; }
};

std::vector<Scaling> scalings_of(const bp::Node& node) {
  const bp::Value x = node.input(kImage);
  std::vector<Scaling> all;
  for (int axis = 0; axis < x.rank(); ++axis)
    all.push_back({x.dim(axis), node.output(0).dim(axis)});
  Shape axes = node.get_ints("axes").to_vector();
  for (int axis = 0; node.get_ints("axes").empty() && axis < x.rank(); ++axis) axes.push_back(axis);
  const Shape sizes = ints_in(node.input(kSizes));
  for (size_t i = 0; i < axes.size(); ++i) {
    Scaling& axis = all[from_front(axes[i], x.rank())];
    axis.numerator = sizes.empty() ? double{node.input(kScales).data<float>()[i]} : sizes[i];
    axis.denominator = sizes.empty() ? 1 : axis.in;
  }
  return all;
}

/// Where each of an axis's outputs lies on the input.
std::vector<double> coordinates(const bp::Node& node, const Scaling& axis) {
  const std::string_view mode = node.get_string("coordinate_transformation_mode");
  const bool corners = mode == "align_corners";
  std::vector<double> at(axis.out);
  if (axis.out == 1 && (corners || mode == "pytorch_half_pixel")) return at;
  const double numerator = corners ? axis.out - 1 : axis.numerator;
  const double denominator = corners ? axis.in - 1 : axis.denominator;
  const double half = corners || mode == "asymmetric" ? 0 : 0.5;
  double shift = mode == "tf_half_pixel_for_nn" ? 0.5 : 0;
  if (mode == "half_pixel_symmetric") shift = (axis.in - (axis.out / axis.scale())) / 2;
  // An f32 scale such as 1/3 is a little off, which must not change the pixel that is picked.
  const bool rounds =
      !corners && node.get_string("mode") == "nearest" && ints_in(node.input(kSizes)).empty();
  for (int64_t i = 0; i < axis.out; ++i) {
    const double quotient = (i + half) * denominator / numerator;
    at[i] = (rounds ? static_cast<float>(quotient) : quotient) - half + shift;
  }
  return at;
}

void check_geometry(const bp::Call& call) {
  if (call.get_string("coordinate_transformation_mode") == "tf_crop_and_resize") {
    bp::refuse("it crops");
  }
  if (call.get_string("keep_aspect_ratio_policy") != "stretch") {
    bp::refuse("it keeps the aspect ratio");
  }
}

Shape nearest_sources(const bp::Node& node, const Scaling& axis) {
  const std::string_view mode = node.get_string("nearest_mode");
  const bool down = mode == "floor" || mode == "round_prefer_ceil";
  const double half = mode.starts_with("round") ? 0.5 : 0;
  Shape table(axis.out);
  std::iota(table.begin(), table.end(), 0);
  if (axis.keeps()) return table;
  std::ranges::transform(coordinates(node, axis), table.begin(), [&](double at) {
    const double pixel = down ? std::floor(at + half) : std::ceil(at - half);
    return static_cast<int64_t>(std::clamp<double>(pixel, 0, axis.in - 1));
  });
  return table;
}

struct NearestResize {
  static void check(bp::Call& call) {
    if (call.get_string("mode") != "nearest") bp::refuse("it interpolates, which needs f32");
    check_geometry(call);
  }

  MappedCopy specialize(bp::Call& call) const {
    return nearest_copy(call, width_of(call.input(kImage).dtype()));
  }

  void run(bp::Call& call, const MappedCopy& copy) const {
    copy.run(machine_of(call), call.input(kImage).data(), call.output(0).data(), nullptr);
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

  static void check(bp::Call& call) { check_geometry(call); }

  explicit BlendedResize(bp::Call& call)
      : cubic_(call.get_string("mode") == "cubic"), slope_(call.get_float("cubic_coeff_a")) {}

  Plan specialize(bp::Call& call) const {
    if (call.output(0).size() == 0) return {};
    const std::vector<Scaling> axes = scalings_of(call);
    Shape shape = shape_of(call.input(kImage));
    size_t size = call.input(kImage).size();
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
    const auto* x = call.input(kImage).data<float>();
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
  static std::vector<size_t> order_of(const std::vector<Scaling>& axes) {
    std::vector<size_t> order;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      if (axes[axis].out < axes[axis].in) order.push_back(axis);
    }
    for (size_t axis = axes.size(); axis-- > 0;) {
      if (axes[axis].out >= axes[axis].in && !axes[axis].keeps()) order.push_back(axis);
    }
    return order;
  }

  double weight_at(double distance) const {
    if (distance >= (cubic_ ? 2 : 1)) return 0;
    if (!cubic_) return 1 - distance;
    if (distance > 1) return slope_ * (distance - 1) * (distance - 2) * (distance - 2);
    return (distance - 1) * (((slope_ + 2) * distance * distance) - distance - 1);
  }

  Blending blending_of(const bp::Call& call, const Scaling& axis, size_t width) const {
    const double narrowing =
        call.get_int("antialias") != 0 ? std::clamp(axis.scale(), 0.5 / axis.in, 1.0) : 1;
    const auto reach = static_cast<int64_t>(std::ceil((cubic_ ? 2 : 1) / narrowing));
    const bool excludes = call.get_int("exclude_outside") != 0;
    Blending blending{width, {}, {}};
    for (const double at : coordinates(call, axis)) {
      const size_t first = blending.terms.size();
      const auto below = static_cast<int64_t>(std::floor(at));
      double total = 0;
      for (int64_t pixel = below + 1 - reach; pixel <= below + reach; ++pixel) {
        const int64_t inside = std::clamp<int64_t>(pixel, 0, axis.in - 1);
        const double weight = weight_at(std::abs(pixel - at) * narrowing);
        if (weight == 0 || (excludes && inside != pixel)) continue;
        blending.terms.push_back({inside * width, static_cast<float>(weight)});
        total += weight;
      }
      for (size_t i = first; total != 0 && i < blending.terms.size(); ++i) {
        blending.terms[i].weight /= total;
      }
      blending.ends.push_back(blending.terms.size());
    }
    return blending;
  }

  bool cubic_;
  double slope_;  ///< Of the cubic at a distance of 1.
};

}  // namespace

MappedCopy nearest_copy(const bp::Node& node, size_t width) {
  if (node.output(0).size() == 0) return {};
  std::vector<Shape> tables;
  for (const Scaling& axis : scalings_of(node)) tables.push_back(nearest_sources(node, axis));
  return {shape_of(node.input(kImage)), std::move(tables), width};
}

void declare_resize(bp::Plugin& plugin) {
  plugin.op<NearestResize>("Resize", kMovable);
  plugin.op<BlendedResize>("Resize", {DType::f32});
}

}  // namespace backplane::cpu
