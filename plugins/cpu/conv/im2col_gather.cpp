#include "conv/im2col_gather.hpp"

#include "base/bytes.hpp"

namespace backplane::cpu {

void Gatherer::gather(size_t group, size_t place, size_t count, std::byte* rows,
                      size_t stride) const {
  const auto& [depth, height, width] = window_.axes;
  const size_t line_bytes = width.kernel * cell_;
  for (size_t line = place / width.out, first = place % width.out; count != 0; ++line) {
    const size_t places = std::min<size_t>(count, width.out - first);
    const size_t plane = line / height.out;
    const int64_t image = plane / depth.out;
    const int64_t front = depth.start(plane % depth.out);
    const int64_t top = height.start(line % height.out);
    std::byte* to = rows;
    for (int64_t d = 0, z = front; d < depth.kernel; ++d, z += depth.dilation) {
      for (int64_t h = 0, y = top; h < height.kernel; ++h, y += height.dilation) {
        const bool inside = z >= 0 && z < depth.in && y >= 0 && y < height.in;
        const size_t row = inside ? (((image * depth.in) + z) * height.in) + y : 0;
        gather_line(inside ? x_ + (row * width.in * pixel_) + (group * cell_) : nullptr, first,
                    first + places, to, stride);
        to += line_bytes;
      }
    }
    rows += places * stride;
    count -= places;
    first = 0;
  }
}

void Gatherer::gather_line(const std::byte* from, int64_t first, int64_t last, std::byte* to,
                           size_t stride) const {
  const WindowAxis& slide = window_.width();
  const int64_t run = slide.dilation == 1 && cell_ == pixel_ ? slide.kernel : 1;
  for (int64_t place = first, count = 1; place < last; place += count, to += count * stride) {
    if (from == nullptr || place < inner_.first || place >= inner_.last) {
      gather_taps(from, from == nullptr ? WindowAxis::Taps{} : slide.taps(place), to);
      count = 1;
      continue;
    }
    count = std::min(last, inner_.last) - place;
    for (int64_t tap = 0; tap < slide.kernel; tap += run) {
      copy_runs(from + ((slide.start(place) + (tap * slide.dilation)) * pixel_),
                slide.stride * pixel_, to + (tap * cell_), stride, run * cell_, count);
    }
  }
}

void Gatherer::gather_taps(const std::byte* from, WindowAxis::Taps taps, std::byte* to) const {
  const WindowAxis& slide = window_.width();
  if (taps.first != 0) pad(to, taps.first * cell_);
  if (taps.last != slide.kernel) pad(to + (taps.last * cell_), (slide.kernel - taps.last) * cell_);
  if (taps.first == taps.last) return;
  copy_runs(from + ((taps.start + (taps.first * slide.dilation)) * pixel_), slide.dilation * pixel_,
            to + (taps.first * cell_), cell_, cell_, taps.last - taps.first);
}

void Gatherer::pad(std::byte* to, size_t bytes) const {
  if (width_ == 1 || padding_ == 0) {
    std::memset(to, padding_, bytes);
  } else {
    fill_elements(to, &padding_, width_, bytes / width_);
  }
}

}  // namespace backplane::cpu
