#include "base/window.hpp"

namespace backplane::cpu {

Window::Window(bp::Node node, const Shape& image, const Shape& places, const Shape& kernel)
    : batch(image[0]), channels(image.back()) {
  const size_t count = kernel.size();
  if (!node.channels_last()) bp::refuse("the rank was not known while planning");
  if (count > kMaxAxes) bp::refuse("it has more than 3 spatial axes");
  const auto setting = [&](const char* name, size_t i, int64_t absent) {
    const auto values = node.get_ints(name);
    if (values.empty()) return absent;
    // Products of such numbers stay far from overflow.
    if (values[i] > INT32_MAX || values[i] < 0) bp::refuse(std::string(name) + " is out of range");
    return values[i];
  };
  const std::string_view mode = node.get_string("auto_pad", "NOTSET");
  for (size_t i = 0; i < count; ++i) {
    Slide& axis = axes[kMaxAxes - count + i];
    axis = {image[i + 1],
            places[i + 1],
            node.get_ints("kernel_shape").empty() ? kernel[i] : setting("kernel_shape", i, 1),
            setting("strides", i, 1),
            setting("dilations", i, 1),
            setting("pads", i, 0),
            setting("pads", count + i, 0)};
    if (mode == "NOTSET") continue;
    const int64_t reach = ((axis.out - 1) * axis.stride) + axis.span();
    const int64_t total = mode == "VALID" ? 0 : std::max<int64_t>(0, reach - axis.in);
    axis.before = mode == "SAME_LOWER" ? total - (total / 2) : total / 2;
    axis.after = total - axis.before;
  }
}

void Window::check(bp::Node node) {
  if (node.input(0).rank() < 0) bp::refuse("the rank is not known");
  if (node.input(0).rank() > kMaxAxes + 2) bp::refuse("it has more than 3 spatial axes");
}

}  // namespace backplane::cpu
