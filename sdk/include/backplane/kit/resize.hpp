// The geometry of a Resize: which pixels each output is made of, one axis at a time.
#pragma once

#include <backplane/kit/strided.hpp>

namespace backplane::plugin {

/// One axis. Its scale is kept as a fraction, so that whole coordinates come out whole.
struct ResizeAxis {
  int64_t in = 1, out = 1;
  double numerator = 1, denominator = 1;

  double scale() const { return numerator / denominator; }
  /// Whether each output is the pixel at its own place.
  bool keeps() const { return in == out && numerator == denominator; }
};

/// The weighted sums that make the outputs of an axis. With `nearest`, each has one term.
struct ResizeBlend {
  struct Term {
    int64_t pixel;
    float weight;
  };

  std::vector<Term> terms;
  std::vector<size_t> ends;  ///< Of each output's terms.
};

/// For a kernel's `check`: refuses the forms that this header does not work out.
inline void check_resize(const Node& node) {
  if (node.get_string("coordinate_transformation_mode") == "tf_crop_and_resize") refuse("it crops");
  if (node.get_string("keep_aspect_ratio_policy") != "stretch") refuse("it keeps the aspect ratio");
}

/// From `specialize` on: every axis of the input. The op's row must not ask for channels last.
inline std::vector<ResizeAxis> resize_axes(const Node& node) {
  const Value x = node.input(0);
  std::vector<ResizeAxis> all(x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) all[axis] = {x.dim(axis), node.output(0).dim(axis)};
  const Span<const int64_t> axes = node.get_ints("axes");
  const Shape sizes = ints_in(node.input(3));
  for (size_t i = 0; i < (axes.empty() ? all.size() : axes.size()); ++i) {
    ResizeAxis& axis = all[axes.empty() ? i : from_front(axes[i], x.rank())];
    axis.numerator = sizes.empty() ? node.input(2).data<float>()[i] : static_cast<double>(sizes[i]);
    axis.denominator = sizes.empty() ? 1 : static_cast<double>(axis.in);
  }
  return all;
}

/// Where each of an axis's outputs lies on the input.
inline std::vector<double> resize_coordinates(const Node& node, const ResizeAxis& axis) {
  const std::string_view mode = node.get_string("coordinate_transformation_mode");
  const bool corners = mode == "align_corners";
  const auto in = static_cast<double>(axis.in);
  const auto out = static_cast<double>(axis.out);
  std::vector<double> at(axis.out);
  if (axis.out == 1 && (corners || mode == "pytorch_half_pixel")) return at;
  const double numerator = corners ? out - 1 : axis.numerator;
  const double denominator = corners ? in - 1 : axis.denominator;
  const double half = corners || mode == "asymmetric" ? 0 : 0.5;
  double shift = mode == "tf_half_pixel_for_nn" ? 0.5 : 0;
  if (mode == "half_pixel_symmetric") shift = (in - (out / axis.scale())) / 2;
  // An f32 scale such as 1/3 is a little off, which must not change the pixel that is picked.
  const bool rounds =
      !corners && node.get_string("mode") == "nearest" && ints_in(node.input(3)).empty();
  for (size_t i = 0; i < at.size(); ++i) {
    const double quotient = (static_cast<double>(i) + half) * denominator / numerator;
    at[i] = (rounds ? static_cast<float>(quotient) : quotient) - half + shift;
  }
  return at;
}

/// For the mode `nearest`: the pixel that each of an axis's outputs copies.
inline Shape nearest_pixels(const Node& node, const ResizeAxis& axis) {
  const std::string_view mode = node.get_string("nearest_mode");
  const bool down = mode == "floor" || mode == "round_prefer_ceil";
  const double half = mode.substr(0, 5) == "round" ? 0.5 : 0;
  Shape pixels;
  for (const double at : resize_coordinates(node, axis)) {
    const double pixel = down ? std::floor(at + half) : std::ceil(at - half);
    const auto inside =
        static_cast<int64_t>(std::clamp(pixel, 0.0, static_cast<double>(axis.in - 1)));
    pixels.push_back(axis.keeps() ? static_cast<int64_t>(pixels.size()) : inside);
  }
  return pixels;
}

/// For any mode, and an axis that does not keep its pixels.
inline ResizeBlend resize_blend(const Node& node, const ResizeAxis& axis) {
  ResizeBlend blend;
  if (node.get_string("mode") == "nearest") {
    for (const int64_t pixel : nearest_pixels(node, axis)) {
      blend.terms.push_back({pixel, 1});
      blend.ends.push_back(blend.terms.size());
    }
    return blend;
  }
  const bool cubic = node.get_string("mode") == "cubic";
  const double slope = node.get_float("cubic_coeff_a");  // Of the cubic at a distance of 1.
  const auto weight_at = [&](double distance) {
    if (distance >= (cubic ? 2 : 1)) return 0.0;
    if (!cubic) return 1 - distance;
    if (distance > 1) return slope * (distance - 1) * (distance - 2) * (distance - 2);
    return (distance - 1) * (((slope + 2) * distance * distance) - distance - 1);
  };
  const double least = 0.5 / static_cast<double>(axis.in);
  const double narrowing =
      node.get_int("antialias") != 0 ? std::clamp(axis.scale(), least, 1.0) : 1;
  const auto reach = static_cast<int64_t>(std::ceil((cubic ? 2 : 1) / narrowing));
  const bool excludes = node.get_int("exclude_outside") != 0;
  for (const double at : resize_coordinates(node, axis)) {
    const size_t first = blend.terms.size();
    const auto below = static_cast<int64_t>(std::floor(at));
    double total = 0;
    for (int64_t pixel = below + 1 - reach; pixel <= below + reach; ++pixel) {
      const int64_t inside = std::clamp<int64_t>(pixel, 0, axis.in - 1);
      const double weight = weight_at(std::abs(static_cast<double>(pixel) - at) * narrowing);
      if (weight == 0 || (excludes && inside != pixel)) continue;
      blend.terms.push_back({inside, static_cast<float>(weight)});
      total += weight;
    }
    for (size_t i = first; total != 0 && i < blend.terms.size(); ++i) {
      blend.terms[i].weight = static_cast<float>(blend.terms[i].weight / total);
    }
    blend.ends.push_back(blend.terms.size());
  }
  return blend;
}

}  // namespace backplane::plugin
