// RoiAlign's average. Its samples lie on a grid, so a bin is a weighted sum along one axis of
// weighted sums along the other, and each pixel is read once however many samples touch it.
#include <cmath>

#include "families.hpp"
#include "movement/indices.hpp"

namespace backplane::cpu {
namespace {

struct Term {
  int64_t pixel;
  float weight;
};
using Bins = std::vector<std::vector<Term>>;

/// The samples come in order, so an earlier term for the pixel is one of the last two.
void add_term(std::vector<Term>& terms, int64_t pixel, double weight) {
  for (size_t back = 1; back <= std::min<size_t>(2, terms.size()); ++back) {
    Term& term = terms[terms.size() - back];
    if (term.pixel == pixel) return void(term.weight += static_cast<float>(weight));
  }
  terms.push_back({pixel, static_cast<float>(weight)});
}

/// For the region from `from` to `to` along an axis of the image.
Bins bins_along(const bp::Call& call, int axis, double from, double to) {
  constexpr double kSparePoints = 1024;
  const bool half_pixel = call.get_string("coordinate_transformation_mode") == "half_pixel";
  const double scale = call.get_float("spatial_scale");
  const auto pixels = static_cast<double>(call.input(0).dim(axis));
  Bins bins(call.output(0).dim(axis));
  const double length = (to * scale) - (from * scale);
  const double width =
      (half_pixel ? length : std::max(length, 1.0)) / static_cast<double>(bins.size());
  const auto ratio = static_cast<double>(call.get_int("sampling_ratio"));
  const double points = ratio > 0 ? ratio : std::ceil(static_cast<float>(width));
  if (points > pixels + kSparePoints)
    bp::invalid("a bin has far more samples than the image has pixels");
  for (size_t bin = 0; bin < bins.size(); ++bin) {
    const double start =
        (from * scale) - (half_pixel ? 0.5 : 0) + (static_cast<double>(bin) * width);
    for (int64_t i = 0; static_cast<double>(i) < points && pixels > 0; ++i) {
      const double at = start + ((static_cast<double>(i) + 0.5) * width / points);
      if (!(at >= -1 && at <= pixels)) continue;
      const double inside = std::clamp(at, 0.0, pixels - 1);
      const double fraction = inside - std::floor(inside);
      add_term(bins[bin], static_cast<int64_t>(inside), (1 - fraction) / points);
      if (fraction > 0) add_term(bins[bin], static_cast<int64_t>(inside) + 1, fraction / points);
    }
  }
  return bins;
}

/// One bin of kPlanes adjacent channels, whose sums do not wait for each other.
template <size_t kPlanes>
void average(const std::vector<Term>& rows, const std::vector<Term>& columns, const float* x,
             size_t width, size_t plane, float* y, size_t y_plane) {
  std::array<float, kPlanes> totals{};
  for (const Term& row : rows) {
    std::array<float, kPlanes> sums{};
    for (const Term& column : columns) {
      const float* pixel = x + (row.pixel * width) + column.pixel;
#pragma GCC unroll 8
      for (size_t i = 0; i < kPlanes; ++i) sums[i] += column.weight * pixel[i * plane];
    }
    for (size_t i = 0; i < kPlanes; ++i) totals[i] += row.weight * sums[i];
  }
  for (size_t i = 0; i < kPlanes; ++i) y[i * y_plane] = totals[i];
}

void roi_align(bp::Call& call) {
  constexpr size_t kTogether = 4;
  const bp::Value x = call.input(0);
  const bp::Value y = call.output(0);
  const size_t channels = x.dim(1);
  const size_t plane = elements_in(x, 2);
  const size_t bins = elements_in(y, 2);
  const Indices images(call.input(2));
  machine_of(call).parallel_ranges(
      y.dim(0), grain_for(8 * channels * bins), [&](size_t roi, size_t end, size_t) {
        for (; roi < end; ++roi) {
          const float* box = call.input(1).data<float>() + (4 * roi);
          const Bins rows = bins_along(call, 2, box[1], box[3]);
          const Bins columns = bins_along(call, 3, box[0], box[2]);
          const size_t image = images.within(roi, 0, x.dim(0) - 1, "batch index");
          for (size_t channel = 0, count = 0; channel < channels; channel += count) {
            count = channels - channel >= kTogether ? kTogether : 1;
            const float* from = x.data<float>() + (((image * channels) + channel) * plane);
            float* to = y.data<float>() + (((roi * channels) + channel) * bins);
            for (const auto& down : rows) {
              for (const auto& across : columns) {
                (count == 1 ? average<1> : average<kTogether>)(down, across, from, x.dim(3), plane,
                                                               to++, bins);
              }
            }
          }
        }
      });
}

}  // namespace

void declare_roi_align(bp::Plugin& plugin) {
  plugin.op("RoiAlign", {DType::f32}, roi_align).check([](bp::Call& call) {
    if (call.get_string("mode") != "avg") bp::refuse("it takes the maximum");
  });
}

}  // namespace backplane::cpu
