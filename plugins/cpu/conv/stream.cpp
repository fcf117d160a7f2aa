#include "conv/stream.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kGatheredRows = 2 * kTileRows;
/// Each group reads a stretch of the image in turn, so that must stay in the cache.
constexpr size_t kLongestStrip = 16 * kTileRows;
constexpr size_t kOneRun[] = {0};

}  // namespace

Stream::Stream(const Machine& machine, const Filter& filter, std::span<const Panels> panels,
               const Window& window, const Operands& operands)
    : machine_(machine),
      filter_(filter),
      panels_(panels),
      window_(window),
      operands_(operands),
      gatherer_(window, operands.x, panels.size(), sizeof(float), 0) {
  const auto& [depth, height, width] = window.axes;
  const int64_t across = width.dilation == 1 && panels.size() == 1 ? 1 : width.kernel;
  if (static_cast<size_t>(depth.kernel * height.kernel * across) > kMostRuns) return;
  for (int64_t z = 0; z < depth.span(); z += depth.dilation) {
    for (int64_t y = 0; y < height.span(); y += height.dilation) {
      for (int64_t tap = 0; tap < across; ++tap) {
        const size_t row = (z * height.in) + y;
        runs_[num_runs_++] = ((row * width.in) + (tap * width.dilation)) * window.channels;
      }
    }
  }
}

size_t Stream::scratch_bytes(const Panels& panels) {
  return round_up(kGatheredRows * panels.depth * sizeof(float), 128);
}

std::optional<int64_t> Stream::origin_of(size_t line) const {
  const auto& [depth, height, width] = window_.axes;
  const size_t plane = line / height.out;
  const int64_t z = depth.start(plane % depth.out);
  const int64_t y = height.start(line % height.out);
  if (z < 0 || z + depth.span() > depth.in || y < 0 || y + height.span() > height.in) return {};
  const int64_t image = plane / depth.out;
  return (((((image * depth.in) + z) * height.in) + y) * width.in) - width.before;
}

void Stream::run(size_t first, size_t last, std::byte* scratch) const {
  if (std::ranges::all_of(window_.axes, &Slide::is_pointwise)) {
    return run_in_place(first, first, last);
  }
  const Slide& width = window_.width();
  const Slide::Places inner = width.inner();
  for (size_t line = first / width.out; num_runs_ != 0 && line * width.out < last; ++line) {
    // The edges of two lines are gathered together, with enough of their neighbours for whole
    // tiles.
    const size_t start = line * width.out;
    const size_t begin = first + round_up(std::max(first, start + inner.first) - first, kTileRows);
    const size_t end = std::min(last, start + inner.last);
    const auto origin = begin + kTileRows <= end ? origin_of(line) : std::nullopt;
    if (!origin) continue;
    run_gathered(first, begin, scratch);
    first = end - ((end - begin) % kTileRows);
    run_in_place(*origin + ((begin - start) * width.stride), begin, first);
  }
  run_gathered(first, last, scratch);
}

void Stream::run_in_place(int64_t pixel, size_t first, size_t last) const {
  const size_t groups = panels_.size();
  Strip strip;
  strip.place_step = window_.width().stride * window_.channels;
  strip.runs = {runs_.data(), num_runs_};
  const float* x = static_cast<const float*>(operands_.x) + (pixel * window_.channels);
  for (size_t place = first; place < last; place += strip.places) {
    strip.places = std::min(kLongestStrip, last - place);
    for (size_t group = 0; group < groups; ++group) {
      strip.x = x + ((place - first) * strip.place_step) + (group * (window_.channels / groups));
      multiply(strip, group, place);
    }
  }
}

void Stream::run_gathered(size_t first, size_t last, std::byte* scratch) const {
  Strip strip;
  strip.x = reinterpret_cast<const float*>(scratch);
  strip.place_step = panels_[0].depth;
  strip.runs = kOneRun;
  for (size_t place = first; place < last; place += strip.places) {
    strip.places = std::min(kGatheredRows, last - place);
    for (size_t group = 0; group < panels_.size(); ++group) {
      gatherer_.gather(group, place, strip.places, scratch, strip.place_step * sizeof(float));
      multiply(strip, group, place);
    }
  }
}

void Stream::multiply(Strip strip, size_t group, size_t place) const {
  const size_t column = group * panels_[0].columns;
  strip.weights = &panels_[group];
  strip.bias = filter_.bias.data() + column;
  strip.activation = filter_.activation;
  strip.y_step = filter_.bias.size();
  const size_t corner = (place * strip.y_step) + column;
  strip.y = static_cast<float*>(operands_.y) + corner;
  if (operands_.residual != nullptr) {
    strip.residual = static_cast<const float*>(operands_.residual) + corner;
  }
  multiply_strip(machine_, strip);
}

}  // namespace backplane::cpu
