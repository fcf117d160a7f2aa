// Along an axis with dilation d, a tile's outputs are d apart, so d tiles interleave.
#include "conv/winograd_tiling.hpp"

#include <cmath>

namespace backplane::cpu {
namespace {

constexpr size_t kAxes = Window::kMaxAxes;
constexpr size_t kLongestEdge = 8;
/// A product with fewer rows than this waits for its weights to come from memory.
constexpr size_t kRowsToHideMemory = 16;
/// What it costs to transform one element, in multiply-adds.
constexpr double kTransformCost = 12;
/// A smaller gain would not pay for the larger weights and the lost digit.
constexpr double kWorthwhile = 0.85;
/// The direct method multiplies bytes, which is quicker.
constexpr double kWorthwhileIn16Bits = 0.7;

/// Stands in for sizes that are not known yet. Layers with many weights come late in a network,
/// where images are small.
Window with_likely_sizes(Window window, size_t weights) {
  constexpr size_t kManyWeights = size_t{9} * 256 * 256;
  const double places = weights > kManyWeights ? 7 * 7 : 56 * 56;
  const auto unknown =
      std::ranges::count_if(window.axes, [](const WindowAxis& s) { return s.out < 0; });
  for (WindowAxis& axis : window.axes) {
    if (axis.out < 0) axis.out = std::llround(std::pow(places, 1.0 / static_cast<double>(unknown)));
  }
  window.batch = std::max<int64_t>(1, static_cast<int64_t>(window.batch));
  return window;
}

}  // namespace

std::optional<Tiling> Tiling::choose(const Machine& machine, const Window& window, size_t inputs,
                                     size_t outputs, bool integer) {
  const size_t weights = window.taps() * inputs * outputs;
  const Window likely = with_likely_sizes(window, weights);
  const auto fits = [&](size_t axis) {
    return window.axes[axis].kernel > 1 && window.axes[axis].stride == 1;
  };
  std::optional<Tiling> best;
  double least = (integer ? kWorthwhileIn16Bits : kWorthwhile) * weights *
                 std::max(likely.places(), kRowsToHideMemory);
  for (const Transforms& transforms : all_transforms(machine, integer)) {
    const bool square = transforms.down.size > 1;
    for (size_t axis = kAxes; axis-- > (square ? 1 : 0);) {
      if (!fits(axis) || (square && !fits(axis - 1))) continue;
      const Tiling tiling(window, transforms, axis);
      const double cost = tiling.cost(likely, inputs, outputs);
      if (cost >= least) continue;
      least = cost;
      best = tiling;
    }
  }
  return best;
}

Tiling::Tiling(const Window& window, const Transforms& transforms, size_t across)
    : transforms_(&transforms), across_(across) {
  axes_[across] = transforms.across;
  if (across > 0) axes_[across - 1] = transforms.down;
  for (int64_t z = 0; z < window.depth().kernel; z += axes_[0].taps) {
    for (int64_t y = 0; y < window.height().kernel; y += axes_[1].taps) {
      for (int64_t x = 0; x < window.width().kernel; x += axes_[2].taps)
        pieces_.push_back({z, y, x});
    }
  }
}

double Tiling::cost(const Window& window, size_t inputs, size_t outputs) const {
  const size_t count = tiles(window);
  const double depth = pieces() * inputs;
  return transforms_->points() * ((depth * outputs * std::max(count, kRowsToHideMemory)) +
                                  (kTransformCost * (depth + outputs) * count));
}

std::string Tiling::key() const {
  std::string key = " winograd";
  const auto add = [&](int64_t number) { key += " " + std::to_string(number); };
  for (size_t axis = 0; axis < kAxes; ++axis) {
    add(axes_[axis].size);
    add(axes_[axis].taps);
  }
  return key;
}

Shape Tiling::taps_of(const Window& window, size_t piece) const {
  Shape taps = {0};
  for (size_t axis = 0; axis < kAxes; ++axis) {
    const int64_t kernel = window.axes[axis].kernel;
    const int64_t first = pieces_[piece][axis];
    for (const int64_t outer : std::exchange(taps, {})) {
      for (int64_t tap = first; tap < first + axes_[axis].taps; ++tap) {
        taps.push_back(outer >= 0 && tap < kernel ? (outer * kernel) + tap : -1);
      }
    }
  }
  return taps;
}

int64_t Tiling::tiles_along(const Window& window, size_t axis) const {
  const WindowAxis& slide = window.axes[axis];
  const int64_t covered = axes_[axis].size * slide.dilation;
  return (slide.out / covered * slide.dilation) + std::min(slide.out % covered, slide.dilation);
}

size_t Tiling::tiles(const Window& window) const {
  return window.batch * tiles_along(window, 0) * tiles_along(window, 1) * tiles_along(window, 2);
}

Tiling::Corner Tiling::corner(const Window& window, size_t tile) const {
  Corner corner{};
  for (size_t axis = kAxes; axis-- > 0;) {
    const int64_t count = tiles_along(window, axis);
    const int64_t dilation = window.axes[axis].dilation;
    const int64_t index = tile % count;
    corner.place[axis] = (index / dilation * dilation * axes_[axis].size) + (index % dilation);
    tile /= count;
  }
  corner.image = tile;
  return corner;
}

void Tiling::advance(const Window& window, Corner& corner) const {
  for (size_t axis = kAxes; axis-- > 0;) {
    const WindowAxis& slide = window.axes[axis];
    int64_t& place = corner.place[axis];
    ++place;
    if (slide.dilation == 1 || place % slide.dilation == 0) {
      place += (axes_[axis].size - 1) * slide.dilation;
    }
    if (place < slide.out) return;
    place = 0;
  }
  ++corner.image;
}

void Tiling::find_pixels(const Window& window, const Corner& corner, size_t piece,
                         const std::byte* x, const std::byte* padding, TileSource& source) const {
  // Any sum of offsets with this one in it is negative.
  constexpr int64_t kOutside = INT64_MIN / 4;
  int64_t offsets[kAxes][kLongestEdge];
  int64_t step = window.channels * width_of(source.dtype);
  for (size_t axis = kAxes; axis-- > 0;) {
    const WindowAxis& slide = window.axes[axis];
    int64_t at = slide.start(corner.place[axis]) + (pieces_[piece][axis] * slide.dilation);
    for (int64_t i = 0; i < axes_[axis].edge(); ++i, at += slide.dilation) {
      offsets[axis][i] = at >= 0 && at < slide.in ? at * step : kOutside;
    }
    step *= slide.in;
  }
  x += corner.image * step;
  const std::byte** pixels = source.pixels;
  for (const int64_t plane : std::span(offsets[0], axes_[0].edge())) {
    for (const int64_t row : std::span(offsets[1], axes_[1].edge())) {
      for (const int64_t column : std::span(offsets[2], axes_[2].edge())) {
        const int64_t offset = plane + row + column;
        *pixels++ = offset < 0 ? padding : x + offset;
      }
    }
  }
}

Tiling::Corner Tiling::within(const Window& window, Corner corner, size_t row,
                              size_t column) const {
  corner.place[across_] += column * window.axes[across_].dilation;
  if (row != 0) corner.place[across_ - 1] += row * window.axes[across_ - 1].dilation;
  return corner;
}

size_t Tiling::locate_result(const Window& window, const Corner& corner, size_t outputs,
                             TileResult& result) const {
  size_t offset = 0;
  size_t step = outputs;
  result.rows = 1;
  for (size_t axis = kAxes; axis-- > 0;) {
    const WindowAxis& slide = window.axes[axis];
    int64_t count = axes_[axis].size;
    while (corner.place[axis] + ((count - 1) * slide.dilation) >= slide.out) --count;
    if (axis == across_ || axis + 1 == across_) {
      (axis == across_ ? result.columns : result.rows) = count;
      (axis == across_ ? result.column_step : result.row_step) = step * slide.dilation;
    }
    offset += corner.place[axis] * step;
    step *= slide.out;
  }
  return offset + (corner.image * step);
}

}  // namespace backplane::cpu
