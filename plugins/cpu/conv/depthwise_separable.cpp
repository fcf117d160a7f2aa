#include "conv/depthwise_separable.hpp"

namespace backplane::cpu {
namespace {

/// Enough rows for a matrix product to pay for reading its weights.
constexpr size_t kBandPlaces = 48;

}  // namespace

Separable::Separable(const Machine& machine, const Window& window, Side expand,
                     const Depthwise& depthwise, size_t width, Side project)
    : machine_(machine),
      window_(window),
      expand_(expand),
      depthwise_(depthwise),
      project_(project),
      band_(std::clamp<size_t>(ceil_div(kBandPlaces, window.width().out), 1, window.height().out)),
      ring_(std::min<size_t>(((band_ - 1) * window.height().stride) + window.height().span(),
                             window.height().in)),
      row_floats_(window.width().in * window.channels),
      line_bytes_(window.width().out * window.channels * width) {
  const auto after = [](size_t start, size_t bytes) { return start + round_up(bytes, kCacheLine); };
  band_offset_ = after(0, expand.layer == nullptr ? 0 : ring_ * row_floats_ * sizeof(float));
  spare_offset_ = after(band_offset_, project.layer == nullptr ? 0 : band_ * line_bytes_);
  worker_bytes_ = after(spare_offset_, line_bytes_ / width * sizeof(float));
}

bool Separable::pays() const {
  // Each thread expands again the rows that it shares with its neighbours.
  const size_t fewest = 2 * window_.height().span() / window_.height().stride;
  return window_.lines() >= machine_.workers() * std::max<size_t>(fewest, 2) ||
         machine_.workers() == 1;
}

void Separable::expand_rows(const char* image, size_t first, size_t last, float* ring) const {
  const size_t width = window_.width().in;
  while (first < last) {
    const size_t count = std::min(last - first, ring_ - (first % ring_));
    Operands rows;
    rows.x = image + (first * width * expand_.pixel_bytes);
    rows.y = ring + (first % ring_ * row_floats_);
    expand_.layer->run_pixels(rows, count * width);
    first += count;
  }
}

void Separable::run_lines(const Operands& operands, size_t image, size_t first, size_t last,
                          std::byte* scratch) const {
  const WindowAxis& height = window_.height();
  const size_t width = window_.width().out;
  const size_t pixel_bytes = expand_.layer ? expand_.pixel_bytes : window_.channels * sizeof(float);
  const char* x =
      static_cast<const char*>(operands.x) + (image * height.in * window_.width().in * pixel_bytes);
  auto* ring = reinterpret_cast<float*>(scratch);
  const ImageRows rows =
      expand_.layer ? ImageRows{ring, ring_}
                    : ImageRows{reinterpret_cast<const float*>(x), static_cast<size_t>(height.in)};
  for (int64_t expanded = 0; first < last; first += band_) {
    const size_t count = std::min(band_, last - first);
    if (expand_.layer != nullptr) {
      const WindowAxis::Range read = height.reach(first, first + count);
      expand_rows(x, std::max(expanded, read.first), read.last, ring);
      expanded = read.last;
    }
    const size_t line = (image * height.out) + first;
    std::byte* band = project_.layer ? scratch + band_offset_
                                     : static_cast<std::byte*>(operands.y) + (line * line_bytes_);
    for (size_t i = 0; i < count; ++i) {
      depthwise_.run_line(window_, rows, first + i, 0, width, band + (i * line_bytes_),
                          reinterpret_cast<float*>(scratch + spare_offset_));
    }
    if (project_.layer == nullptr) continue;
    Operands pixels;
    pixels.x = band;
    pixels.y = static_cast<char*>(operands.y) + (line * width * project_.pixel_bytes);
    pixels.residual =
        static_cast<const char*>(operands.residual) + (line * width * project_.residual_bytes);
    project_.layer->run_pixels(pixels, count * width);
  }
}

void Separable::run(const Operands& operands) const {
  const size_t height = window_.height().out;
  const size_t grain = grain_for(row_floats_ * window_.taps());
  machine_.parallel_ranges(window_.lines(), grain, [&](size_t line, size_t end, size_t worker) {
    while (line < end) {
      const size_t first = line % height;
      const size_t count = std::min(height - first, end - line);
      run_lines(operands, line / height, first, first + count,
                operands.scratch + (worker * worker_bytes_));
      line += count;
    }
  });
}

}  // namespace backplane::cpu
