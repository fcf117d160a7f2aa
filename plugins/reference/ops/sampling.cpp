// Resize, GridSample and AffineGrid.
#include "reference/ops/sampling.hpp"

#include <algorithm>
#include <cmath>

#include "reference/kernels.hpp"
#include "reference/ops/conversion.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

/// The pixel at or before a coordinate. Far ones are drawn in, so that neighbours do not overflow.
Index floor_index(double at) {
  constexpr double kFar = 0x1p52;
  return to_int(std::clamp(std::floor(at), -kFar, kFar));
}

double triangle(double distance) { return std::max(0.0, 1 - distance); }

/// Keys' cubic convolution kernel.
double cubic(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

/// The pixels under a filter at a coordinate. A `shrink` below 1 widens the filter.
Blend filter_blend(double at, bool is_cubic, double a, double shrink = 1) {
  const Index radius = to_int(std::ceil((is_cubic ? 2 : 1) / shrink));
  Blend blend;
  for (Index i = floor_index(at) - radius + 1; i <= floor_index(at) + radius; ++i) {
    const double distance = std::fabs(static_cast<double>(i) - at) * shrink;
    const double weight = is_cubic ? cubic(distance, a) : triangle(distance);
    if (weight != 0) blend.push_back({i, weight});
  }
  return blend;
}

/// One axis of a Resize.
struct Scaling {
  double in;
  double out;
  /// The scale, as a fraction, so that coordinates that are whole numbers come out exact.
  double over = 1;
  double under = 1;
  double roi_start = 0;
  double roi_end = 1;
  bool exact = false;  ///< Whether the scale comes from sizes.

  double scale() const { return over / under; }
  bool changes() const { return in != out || over != under || roi_start != 0 || roi_end != 1; }

  /// A scale such as 1/3 is an f32 that is a little off, which would make `nearest` take the pixel
  /// before the one that is meant. Rounding the quotient to f32 undoes that.
  double unscaled(double x, bool nearest) const {
    return nearest && !exact ? round_to(DType::f32, x * under / over) : x * under / over;
  }

  double source(double x, std::string_view mode, bool nearest) const {
    const double centred = unscaled(x + 0.5, nearest) - 0.5;
    if (mode == "half_pixel") return centred;
    if (mode == "half_pixel_symmetric") return centred + (in - out / scale()) / 2;
    if (mode == "pytorch_half_pixel") return out > 1 ? centred : 0;
    if (mode == "tf_half_pixel_for_nn") return centred + 0.5;
    if (mode == "asymmetric") return unscaled(x, nearest);
    if (mode == "align_corners") return out > 1 ? x * (in - 1) / (out - 1) : 0;
    if (mode != "tf_crop_and_resize") invalid("unknown coordinate_transformation_mode");
    const double span = (roi_end - roi_start) * (in - 1);
    return roi_start * (in - 1) + (out > 1 ? x * span / (out - 1) : span / 2);
  }
};

bool crops(const Task& task) {
  return task.get_string("coordinate_transformation_mode") == "tf_crop_and_resize";
}

std::vector<Scaling> scalings_of(const Task& task) {
  const Value x = task.input(0);
  const Shape axes = listed_axes(task.list("axes"), x.rank(), x.rank());
  const Reals roi = crops(task) ? reals(task.input(1)) : Reals();
  const Reals scales = reals(task.input(2));
  const Reals sizes = reals(task.input(3));
  const std::string_view policy = task.get_string("keep_aspect_ratio_policy");
  std::vector<Scaling> all;
  for (Index axis = 0; axis < x.rank(); ++axis) {
    all.push_back(
        {static_cast<double>(x.dim(axis)), static_cast<double>(task.output(0).dim(axis))});
  }
  if (!roi.empty() && roi.size() != 2 * axes.size()) invalid("roi needs two numbers for each axis");
  Scaling common{};
  for (size_t i = 0; i < axes.size(); ++i) {
    Scaling& scaling = all[axes[i]];
    scaling.over = sizes.empty() ? scales.at(i) : sizes.at(i);
    scaling.under = sizes.empty() ? 1 : scaling.in;
    scaling.exact = !sizes.empty();
    if (i == 0 || (scaling.scale() < common.scale()) == (policy == "not_larger")) common = scaling;
    if (roi.empty()) continue;
    scaling.roi_start = roi[i];
    scaling.roi_end = roi[axes.size() + i];
  }
  if (sizes.empty() || policy == "stretch") return all;
  for (const Index axis : axes) {
    all[axis].over = common.over;
    all[axis].under = common.under;
  }
  return all;
}

double nearest(double at, std::string_view mode) {
  if (mode == "floor") return std::floor(at);
  if (mode == "ceil") return std::ceil(at);
  return mode == "round_prefer_ceil" ? std::floor(at + 0.5) : std::ceil(at - 0.5);
}

/// What one output coordinate is made of. Empty if it takes the extrapolation value.
Blend resize_blend(const Task& task, const Scaling& scaling, Index x) {
  if (!scaling.changes()) return {{x, 1}};
  const std::string_view mode = task.get_string("mode");
  const double at = scaling.source(
      static_cast<double>(x), task.get_string("coordinate_transformation_mode"), mode == "nearest");
  if (crops(task) && !(at >= 0 && at <= scaling.in - 1)) return {};
  const Index last = to_int(scaling.in) - 1;
  if (mode == "nearest") {
    return {{std::clamp<Index>(to_int(nearest(at, task.get_string("nearest_mode"))), 0, last), 1}};
  }
  const double shrink =
      task.flag("antialias") ? std::clamp(scaling.scale(), 0.5 / scaling.in, 1.0) : 1;
  Blend blend = filter_blend(at, mode == "cubic", task.get_float("cubic_coeff_a"), shrink);
  double total = 0;
  for (auto& [index, weight] : blend) {
    if (task.flag("exclude_outside") && (index < 0 || index > last)) weight = 0;
    index = std::clamp<Index>(index, 0, last);
    total += weight;
  }
  for (Weighted& part : blend) part.weight /= total == 0 ? 1 : total;
  return blend;
}

/// Interpolates one axis after another, from the innermost, on blocks of a bounded size.
class Interpolation {
 public:
  Interpolation(const Task& task, const std::vector<Scaling>& scalings)
      : task_(task), x_(task.input(0)), y_(task.output(0)), scalings_(scalings) {}

  void run() const {
    std::vector<Span> whole;
    for (const Index size : y_.shape) whole.push_back({0, size});
    std::vector<std::vector<Span>> blocks;
    cut(whole, blocks);
    task_.for_ranges(std::ssize(blocks), kBlock, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) compute(blocks[i]);
    });
  }

 private:
  static constexpr Index kBlock = Index{1} << 16;

  struct Span {
    Index first;
    Index count;
  };

  /// Halves a block of the output until it, and the part of the input that it reads, are small.
  void cut(std::vector<Span> block, std::vector<std::vector<Span>>& blocks) const {
    double size = 1;
    double longest = 0;
    Span* halved = nullptr;
    for (size_t axis = 0; axis < block.size(); ++axis) {
      const double length = static_cast<double>(block[axis].count) *
                            std::max(1.0, scalings_[axis].in / scalings_[axis].out);
      size *= length;
      if (block[axis].count == 1 || length <= longest) continue;
      longest = length;
      halved = &block[axis];
    }
    if (size <= kBlock || halved == nullptr) return blocks.push_back(std::move(block));
    const Span both = *halved;
    *halved = {both.first, both.count / 2};
    cut(block, blocks);
    *halved = {both.first + both.count / 2, both.count - both.count / 2};
    cut(block, blocks);
  }

  void compute(const std::vector<Span>& block) const {
    View from = x_;
    View to = y_;
    std::vector<std::vector<Blend>> blends(block.size());
    for (Index axis = 0; axis < y_.rank(); ++axis) {
      const Span read = blend_span(axis, block[axis], blends[axis]);
      from = from.sliced(axis, read.first, read.count);
      to = to.sliced(axis, block[axis].first, block[axis].count);
    }
    Reals values(product(from.shape));
    load(task_.input(0), from.merged(), 0, std::ssize(values), values.data());
    for (Index axis = y_.rank() - 1, inner = 1; axis >= 0; inner *= to.shape[axis--]) {
      if (scalings_[axis].changes())
        values = blended(values, blends[axis], from.shape[axis], inner);
    }
    const Value y = task_.output(0);
    if (is_integer(y.dtype())) {
      const Quantizer quantize(y.dtype());
      for (double& value : values) value = quantize(value, 0);
    }
    to = to.merged();
    for (Index i = 0; i < std::ssize(values); i += to.shape.back()) {
      store(y, to.at(i), to.shape.back(), &values[i], to.strides.back());
    }
  }

  /// Returns the input's span that some outputs read, and counts their blends from its start.
  Span blend_span(Index axis, Span outputs, std::vector<Blend>& blends) const {
    Index low = x_.shape[axis] - 1;
    Index high = 0;
    for (Index i = 0; i < outputs.count; ++i) {
      blends.push_back(resize_blend(task_, scalings_[axis], outputs.first + i));
      for (const Weighted& part : blends.back()) {
        low = std::min(low, part.at);
        high = std::max(high, part.at);
      }
    }
    for (Blend& blend : blends) {
      for (Weighted& part : blend) part.at -= low;
    }
    return {low, std::max<Index>(1, high - low + 1)};
  }

  /// Resizes the middle axis of `values`, which are [outer, in, inner].
  Reals blended(const Reals& values, const std::vector<Blend>& blends, Index in,
                Index inner) const {
    const Index out = std::ssize(blends);
    const Index outer = std::ssize(values) / (in * inner);
    const double outside = task_.get_float("extrapolation_value");
    Reals result(outer * out * inner);
    for (Index line = 0; line < outer * out; ++line) {
      double* target = &result[line * inner];
      if (blends[line % out].empty()) std::fill_n(target, inner, outside);
      for (const auto& [at, weight] : blends[line % out]) {
        const double* source = &values[(line / out * in + at) * inner];
        for (Index i = 0; i < inner; ++i) target[i] += weight * source[i];
      }
    }
    return result;
  }

  const Task& task_;
  View x_;
  View y_;
  const std::vector<Scaling>& scalings_;
};

void resize(const Task& task) {
  const Value y = task.output(0);
  if (count(task.input(0)) == 0) invalid("an empty tensor cannot be resized to one with elements");
  const std::vector<Scaling> scalings = scalings_of(task);
  if (task.get_string("mode") == "nearest" && !crops(task)) {
    std::vector<Shape> sources(y.rank());
    for (Index axis = 0; axis < y.rank(); ++axis) {
      for (Index x = 0; x < y.dim(axis); ++x) {
        sources[axis].push_back(resize_blend(task, scalings[axis], x)[0].at);
      }
    }
    return move_by_coordinates(task, sources);
  }
  Interpolation(task, scalings).run();
}

/// Mirrors a pixel about the outer pixels' centres, or else about their outer edges.
Index reflect(Index at, Index size, bool about_centres) {
  if (size == 1) return 0;
  const Index period = about_centres ? 2 * (size - 1) : 2 * size;
  at = (at % period + period) % period;
  return at < size ? at : period - at - (about_centres ? 0 : 1);
}

/// The pixels along one axis for a grid coordinate, where the image spans [-1, 1].
Blend grid_blend(const Task& task, double coordinate, Index size) {
  constexpr double kCubicA = -0.75;
  const std::string_view mode = task.get_string("mode");
  const std::string_view padding = task.get_string("padding_mode");
  const bool corners = task.flag("align_corners");
  const auto width = static_cast<double>(size);
  double at = corners ? (coordinate + 1) / 2 * (width - 1) : ((coordinate + 1) * width - 1) / 2;
  if (size == 0) return {};
  if (padding == "border") at = std::clamp(at, -2.0, width + 1);
  Blend blend = mode == "nearest" ? Blend{{floor_index(std::nearbyint(at)), 1}}
                                  : filter_blend(at, mode.ends_with("cubic"), kCubicA);
  for (Weighted& part : blend) {
    if (padding == "border") part.at = std::clamp<Index>(part.at, 0, size - 1);
    if (padding == "reflection") part.at = reflect(part.at, size, corners);
  }
  return blend;
}

void grid_sample(const Task& task) {
  const Value y = task.output(0);
  const Shape image = dims(task.input(0), 2);
  const Index plane = product(image);
  const Index places = extent(y, 2);
  task.for_ranges(y.dim(0) * places, y.dim(1), [&](Index begin, Index end) {
    Reals channels(y.dim(1));
    Reals pixel(y.dim(1));
    for (Index i = begin; i < end; ++i) {
      Blend blend{{0, 1}};
      for (size_t axis = 0; axis < image.size(); ++axis) {
        double coordinate = 0;
        load(task.input(1), (i + 1) * image.size() - 1 - axis, 1, &coordinate);
        blend = add_axis(blend, grid_blend(task, coordinate, image[axis]), image[axis]);
      }
      const Index first = i / places * y.dim(1);
      std::ranges::fill(channels, 0);
      for (const auto& [at, weight] : blend) {
        load(task.input(0), first * plane + at, y.dim(1), pixel.data(), plane);
        for (Index c = 0; c < y.dim(1); ++c) channels[c] += weight * pixel[c];
      }
      store(y, first * places + i % places, y.dim(1), channels.data(), places);
    }
  });
}

void affine_grid(const Task& task) {
  const Value y = task.output(0);
  const Index rank = y.dim(-1);
  const Shape image = dims(y, 1, rank + 1);
  const Index places = product(image);
  const bool corners = task.flag("align_corners");
  const Reals theta = reals(task.input(0));
  Reals result(count(y));
  for (Index i = 0; i < y.dim(0) * places; ++i) {
    const Shape pixel = unravel(i % places, image);
    for (Index row = 0; row < rank; ++row) {
      const double* weights = &theta[(i / places * rank + row) * (rank + 1)];
      double& sum = result[i * rank + row] = weights[rank];
      for (Index axis = 0; axis < rank; ++axis) {
        const auto at = static_cast<double>(pixel[axis]);
        const auto size = static_cast<double>(image[axis]);
        const double unit = corners ? at / std::max(size - 1, 1.0) : (at + 0.5) / size;
        sum += weights[rank - 1 - axis] * (2 * unit - 1);
      }
    }
  }
  write(y, result);
}

}  // namespace

Blend linear_blend(double at) { return filter_blend(at, false, 0); }

Blend add_axis(const Blend& outer, const Blend& inner, Index size) {
  Blend blend;
  for (const Weighted& a : outer) {
    for (const Weighted& b : inner) {
      if (b.at >= 0 && b.at < size) blend.push_back({a.at * size + b.at, a.weight * b.weight});
    }
  }
  return blend;
}

double mix(const Blend& blend, const double* elements) {
  double sum = 0;
  for (const auto& [at, weight] : blend) sum += weight * elements[at];
  return sum;
}

void add_sampling(Kernels& kernels) {
  kernels.add("AffineGrid", affine_grid);
  kernels.add("GridSample", grid_sample);
  kernels.add("Resize", resize);
}

}  // namespace reference
