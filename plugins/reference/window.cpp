#include "reference/window.hpp"

#include <algorithm>

namespace reference {
namespace {

/// How many of start, start + step, ... are below `limit`, at most `most`.
Index count_below(Index start, Index step, Index limit, Index most) {
  return start >= limit ? 0 : std::min(most, (limit - start - 1) / step + 1);
}

}  // namespace

Window::Window(const Task& task, Shape image_shape, Shape places_shape, Shape kernel_shape)
    : image(std::move(image_shape)),
      places(std::move(places_shape)),
      kernel(std::move(kernel_shape)),
      strides(task.list("strides", image.size(), 1)),
      dilations(task.list("dilations", image.size(), 1)),
      pads(task.list("pads", 2 * image.size())) {
  const std::string_view mode = task.get_string("auto_pad", "NOTSET");
  if (mode == "NOTSET" || mode.empty()) return;
  for (size_t axis = 0; axis < image.size(); ++axis) {
    const Index total = mode == "VALID" ? 0 : std::max<Index>(0, reach(axis) - image[axis]);
    pads[axis] = mode == "SAME_LOWER" ? total - total / 2 : total / 2;
    pads[axis + image.size()] = total - pads[axis];
  }
}

Index Window::reach(size_t axis) const {
  return (places[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1;
}

void Window::taps(Index place, std::vector<Tap>& found) const {
  found.assign(1, {0, 0});
  Index weight_stride = 1;
  Index pixel_stride = 1;
  for (size_t axis = image.size(); axis-- > 0;) {
    const Index start = place % places[axis] * strides[axis] - pads[axis];
    const Index first = count_below(start, dilations[axis], 0, kernel[axis]);
    const Index last = count_below(start, dilations[axis], image[axis], kernel[axis]);
    const auto inner = static_cast<Index>(found.size());
    if (last <= first) return found.clear();
    found.resize(inner * (last - first));
    // Backwards, since the first block is both the source and the last target.
    for (Index k = last - 1; k >= first; --k) {
      for (Index i = 0; i < inner; ++i) {
        found[(k - first) * inner + i] = {
            found[i].weight + k * weight_stride,
            found[i].pixel + (start + k * dilations[axis]) * pixel_stride};
      }
    }
    place /= places[axis];
    weight_stride = times(weight_stride, kernel[axis]);
    pixel_stride *= image[axis];
  }
}

double Window::padded_taps(Index place) const {
  double total = 1;
  for (size_t axis = image.size(); axis-- > 0;) {
    const Index padded = pads[axis] + image[axis] + pads[axis + image.size()];
    const Index start = place % places[axis] * strides[axis];
    total *= static_cast<double>(count_below(start, dilations[axis], padded, kernel[axis]));
    place /= places[axis];
  }
  return total;
}

}  // namespace reference
