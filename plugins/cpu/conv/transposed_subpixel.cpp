// Sub-pixel convolution: a transposed one of stride s is an ordinary one of stride 1 with s outputs
// at each place, as [place][phase][channel]. Those are then moved to their own pixels.
#include "base/copy.hpp"
#include "conv/method.hpp"
#include "elementwise/loops.hpp"

namespace backplane::cpu {
namespace {

/// The ordinary convolution along one axis.
WindowAxis ordinary(const WindowAxis& axis) {
  const int64_t skipped = axis.before / axis.stride;
  WindowAxis slide;
  slide.in = axis.out;
  slide.out = ((axis.in - 1 + axis.before) / axis.stride) + 1 - skipped;
  slide.kernel = axis.kernel / axis.stride;
  slide.before = slide.kernel - 1 - skipped;
  return slide;
}

/// For each output of a place and each tap of the ordinary window, the model's tap.
std::vector<Shape> taps_by_phase(const Window& window) {
  std::vector<Shape> phases = {{0}};
  for (const WindowAxis& axis : window.axes) {
    std::vector<Shape> longer;
    for (size_t i = 0; i < phases.size() * axis.stride; ++i) {
      Shape& taps = longer.emplace_back();
      for (const int64_t outer : phases[i / axis.stride]) {
        for (int64_t back = axis.kernel / axis.stride; back-- > 0;) {
          taps.push_back((outer * axis.kernel) + (i % axis.stride) + (back * axis.stride));
        }
      }
    }
    phases = std::move(longer);
  }
  return phases;
}

/// The model's weights are [inputs][outputs][taps].
std::unique_ptr<Method> make_ordinary(const Machine& machine, Filter filter, const Window& window) {
  const size_t inputs = filter.weights.rows;
  const size_t outputs = filter.bias.size();
  const std::vector<float> stored = filter.floats(machine);
  const std::vector<Shape> phases = taps_by_phase(window);
  std::vector<float> weights;
  std::vector<float> bias;
  for (size_t i = 0; i < phases.size() * outputs; ++i) {
    bias.push_back(filter.bias[i % outputs]);
    for (size_t input = 0; input < inputs; ++input) {
      const float* taps = stored.data() + (((input * outputs) + (i % outputs)) * filter.taps);
      for (const int64_t tap : phases[i / outputs]) weights.push_back(taps[tap]);
    }
  }
  filter.key = filter.key_with("transposed");
  for (const WindowAxis& axis : window.axes)
    filter.key = filter.key_with(std::to_string(axis.stride));
  filter.transposed = false;
  filter.taps = phases[0].size();
  filter.weights = Matrix::dense(weights.data(), DType::f32, bias.size(), inputs * filter.taps);
  filter.bias = std::move(bias);
  return std::make_unique<Im2col>(machine, filter);
}

class Subpixel final : public Method {
 public:
  Subpixel(const Machine& machine, const Filter& filter, const Window& window)
      : machine_(machine),
        inputs_(filter.weights.rows),
        ordinary_(make_ordinary(machine, filter, window)) {}

  size_t scratch_bytes(const Window& window) const override {
    return result_bytes(window) + ordinary_->scratch_bytes(inner_window(window));
  }

  void run(const Window& window, const Operands& operands) const override {
    const Window inner = inner_window(window);
    ordinary_->run(
        inner, {operands.x, 0, nullptr, operands.scratch, operands.scratch + result_bytes(window)});
    const size_t line_floats = window.width().in * window.channels;
    const auto move_lines = [&](size_t line, size_t end, size_t) {
      for (; line < end; ++line) {
        move_line(window, inner, line, reinterpret_cast<const float*>(operands.scratch),
                  static_cast<float*>(operands.y) + (line * line_floats));
      }
    };
    machine_.parallel_ranges(window.pixels() / window.width().in, grain_for(line_floats),
                             move_lines);
  }

 private:
  Window inner_window(Window window) const {
    window.channels = inputs_;
    for (WindowAxis& axis : window.axes) axis = ordinary(axis);
    return window;
  }

  static size_t place_floats(const Window& window) {
    return window.depth().stride * window.height().stride * window.width().stride * window.channels;
  }

  size_t result_bytes(const Window& window) const {
    return round_up(inner_window(window).places() * place_floats(window) * sizeof(float), 128);
  }

  static void move_line(const Window& window, const Window& inner, size_t line, const float* from,
                        float* to) {
    const auto& [depth, height, width] = window.axes;
    const size_t z = (line / height.in % depth.in) + (depth.before % depth.stride);
    const size_t y = (line % height.in) + (height.before % height.stride);
    const size_t plane = (line / height.in / depth.in * inner.depth().out) + (z / depth.stride);
    const size_t place = ((plane * inner.height().out) + (y / height.stride)) * inner.width().out;
    const size_t run = width.stride * window.channels;
    const size_t step = place_floats(window);
    from += (place * step) + (((z % depth.stride * height.stride) + (y % height.stride)) * run);
    size_t skipped = width.before % width.stride * window.channels;
    for (size_t left = width.in * window.channels; left != 0; from += step, skipped = 0) {
      const size_t count = std::min(run - skipped, left);
      copy_bytes(to, from + skipped, count * sizeof(float));
      to += count;
      left -= count;
    }
  }

  const Machine& machine_;
  size_t inputs_;
  std::unique_ptr<Method> ordinary_;
};

}  // namespace

std::unique_ptr<Method> make_subpixel(const Machine& machine, const Filter& filter,
                                      const Window& window) {
  // Any other window would be filled up with zeros, which turn an infinite pixel into NaN. The
  // zeros around the image would do the same to an infinite weight.
  const auto fills_strides = [](const WindowAxis& axis) {
    return axis.kernel == axis.span() && axis.kernel % axis.stride == 0;
  };
  if (filter.groups != 1 || !std::ranges::all_of(window.axes, fills_strides) ||
      !filter.is_finite(machine)) {
    return nullptr;
  }
  return std::make_unique<Subpixel>(machine, filter, window);
}

}  // namespace backplane::cpu
