// The geometry of a convolution or a pool, with ONNX's defaults and `auto_pad` resolved.
//
// A window slides over the *pixels* of an image. Each of its positions is a *place*, and each of
// its elements a *tap*. A Conv or a pool reads the image and has an output at each place. A
// ConvTranspose does the reverse: its output is the image, and its input has the places.
#pragma once

#include <array>
#include <backplane/kit/tensor.hpp>

namespace backplane::plugin {

/// One spatial axis. Tap `t` at place `p` lies on pixel `start(p) + t * dilation`.
struct WindowAxis {
  int64_t in = 1;   ///< Pixels.
  int64_t out = 1;  ///< Places.
  int64_t kernel = 1, stride = 1, dilation = 1;
  int64_t before = 0, after = 0;  ///< Padding. A ConvTranspose's `after` may be negative.

  /// [first, last)
  struct Range {
    int64_t first, last;
  };
  /// The taps [first, last) lie on the image. Tap 0 is at `start`.
  struct Taps {
    int64_t start, first, last;
  };

  /// The pixels from the first tap to the last.
  int64_t span() const { return ((kernel - 1) * dilation) + 1; }
  int64_t start(int64_t place) const { return (place * stride) - before; }
  /// The places where no tap is padding. `last` may be below `first`.
  Range inner() const {
    const int64_t room = in + before - span();
    return {(before + stride - 1) / stride, room < 0 ? 0 : std::min(out, (room / stride) + 1)};
  }
  /// The pixels from the first to the last that the places [first, last) read.
  Range reach(int64_t first, int64_t last) const {
    return {std::clamp<int64_t>(start(first), 0, in),
            std::clamp<int64_t>(start(last - 1) + span(), 0, in)};
  }
  Taps taps(int64_t place) const {
    const int64_t at = start(place);
    if (at >= 0 && at + span() <= in) return {at, 0, kernel};
    const int64_t first = count_below(at, 0);
    return {at, first, std::max(first, count_below(at, in))};
  }
  /// How many taps lie below the pixel `limit`, if tap 0 is at `at`.
  int64_t count_below(int64_t at, int64_t limit) const {
    return at >= limit ? 0 : std::min(kernel, ((limit - at - 1) / dilation) + 1);
  }
  /// Whether each place reads just its own pixel.
  bool is_pointwise() const { return kernel == 1 && stride == 1 && before == 0 && in == out; }
};

/// An image of fewer than three spatial axes has leading ones of size 1. Pixels, places and lines
/// are numbered in row-major order through the whole batch.
struct Window {
  static constexpr int kMaxAxes = 3;

  Window() = default;
  /// Of a Conv, ConvTranspose, ConvInteger, QLinearConv or pool, in either layout. It needs the
  /// weights' shape. Before `specialize` other sizes may be -1, and then `auto_pad` means nothing.
  explicit Window(Node node) {
    const bool transposed = node.op() == "ConvTranspose";
    const Value image = transposed ? node.output(0) : node.input(0);
    const Value weights = node.input(node.op() == "QLinearConv" ? 3 : 1);
    const int count = image.rank() - 2;
    check(node);
    if (count < 0) refuse("the rank is not known");
    batch = image.dim(0);
    channels = image.dim(node.channels_last() ? -1 : 1);
    const std::string_view mode = node.get_string("auto_pad", "NOTSET");
    const bool derived = mode.substr(0, 4) == "SAME" || !node.get_ints("output_shape").empty();
    for (int i = 0; i < count; ++i) {
      const auto setting = [&](const char* name, int64_t absent, int shift = 0) {
        const auto values = node.get_ints(name);
        const int64_t value = values.empty() ? absent : values[i + shift];
        // Products of such numbers stay far from overflow.
        if (value < 0 || value > INT32_MAX) refuse(std::string(name) + " is out of range");
        return value;
      };
      const int dim = i + (node.channels_last() ? 1 : 2);
      WindowAxis& axis = axes[kMaxAxes - count + i];
      axis = {image.dim(dim), (transposed ? node.input(0) : node.output(0)).dim(dim),
              setting("kernel_shape", weights ? weights.dim(i + 2) : -1), setting("strides", 1),
              setting("dilations", 1)};
      const int64_t excess = ((axis.out - 1) * axis.stride) + axis.span() - axis.in;
      if (derived) {
        const int64_t total = std::max<int64_t>(0, excess + setting("output_padding", 0));
        axis.before = mode == "SAME_UPPER" ? total / 2 : total - (total / 2);
        axis.after = total - axis.before;
      } else if (mode == "NOTSET") {
        axis.before = setting("pads", 0);
        axis.after = setting("pads", 0, count);
      }
      if (transposed) axis.after = excess - axis.before;
    }
  }

  /// For a kernel's `check`: refuses a node whose input has too many axes.
  static void check(const Node& node) {
    if (node.input(0).rank() > kMaxAxes + 2) refuse("it has more than three spatial axes");
  }

  const WindowAxis& depth() const { return axes[0]; }
  const WindowAxis& height() const { return axes[1]; }
  const WindowAxis& width() const { return axes[2]; }
  size_t taps() const { return depth().kernel * height().kernel * width().kernel; }
  /// A line is the places along the last axis.
  size_t lines() const { return batch * depth().out * height().out; }
  size_t places() const { return lines() * width().out; }
  size_t pixels() const { return batch * depth().in * height().in * width().in; }

  /// Calls `body(tap, pixel)` for each tap that lies on the image at a place.
  template <class Body>
  void for_each_tap(int64_t place, const Body& body) const {
    const auto& [z, y, x] = axes;
    const int64_t plane = place / x.out / y.out;
    const auto deep = z.taps(plane % z.out);
    const auto down = y.taps(place / x.out % y.out);
    const auto across = x.taps(place % x.out);
    for (int64_t d = deep.first; d < deep.last; ++d) {
      const int64_t top = ((plane / z.out * z.in) + deep.start + (d * z.dilation)) * y.in;
      for (int64_t h = down.first; h < down.last; ++h) {
        const int64_t left = ((top + down.start + (h * y.dilation)) * x.in) + across.start;
        for (int64_t w = across.first; w < across.last; ++w) {
          body((((d * y.kernel) + h) * x.kernel) + w, left + (w * x.dilation));
        }
      }
    }
  }

  size_t batch = 0;
  size_t channels = 0;  ///< Of the image.
  std::array<WindowAxis, kMaxAxes> axes;
};

}  // namespace backplane::plugin
