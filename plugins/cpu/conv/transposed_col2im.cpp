// A transposed convolution by GEMM and col2im. Each pixel of x is multiplied by all the weights.
// Each product is added to the pixel of y that its tap falls on. No weight is padded, whatever the
// strides and dilations. The products of a block of pixels lie as [pixel][group][tap][output].
#include "base/copy.hpp"
#include "conv/method.hpp"

namespace backplane::cpu {
namespace {

/// A block's products should stay in the L2 cache, yet be enough to pay for reading the weights.
constexpr size_t kBlockFloats = size_t{1} << 16;
constexpr size_t kFewestPixels = 12 * kTileRows;

/// The 1 by 1 layer that makes the products. The model's weights are [group][input][output][tap].
std::unique_ptr<Method> make_products(const Machine& machine, Filter filter) {
  const auto groups = static_cast<int64_t>(filter.groups);
  const auto taps = static_cast<int64_t>(filter.taps);
  const auto inputs = static_cast<int64_t>(filter.group_inputs());
  const auto outputs = static_cast<int64_t>(filter.bias.size() / filter.groups);
  const size_t width = width_of(filter.weights.dtype);
  const size_t columns = filter.bias.size() * filter.taps;
  const WeightBuffer weights =
      machine.weights().share({}, columns * inputs * width, [&](std::byte* to) {
        StridedCopy(
            {{groups, taps, outputs, inputs}, {inputs * outputs * taps, 1, taps, outputs * taps}},
            width)
            .run(machine, filter.weights.data, to);
      });
  filter.weights = Matrix::dense(weights.get(), filter.weights.dtype, columns, inputs);
  filter.key = filter.key_with("col2im");
  filter.transposed = false;
  filter.taps = 1;
  filter.activation = {};
  filter.bias.assign(columns, 0);
  return std::make_unique<Im2col>(machine, filter);
}

void add_to(float* __restrict sums, const float* __restrict terms, size_t count) {
  for (size_t i = 0; i < count; ++i) sums[i] += terms[i];
}

class Col2im final : public Method {
 public:
  Col2im(const Machine& machine, const Filter& filter)
      : machine_(machine),
        filter_(filter),
        columns_(filter.bias.size() * filter.taps),
        products_(make_products(machine, filter)) {}

  size_t scratch_bytes(const Window& window) const override {
    const size_t block = block_pixels(window);
    const size_t last = ((window.places() - 1) % block) + 1;
    return block_bytes(window) + std::max(products_->scratch_bytes(pointwise(block)),
                                          products_->scratch_bytes(pointwise(last)));
  }

  void run(const Window& window, const Operands& operands) const override {
    auto* const y = static_cast<float*>(operands.y);
    const size_t channels = window.channels;
    const auto fill = [&](size_t pixel, size_t end, size_t) {
      for (; pixel < end; ++pixel) std::ranges::copy(filter_.bias, y + (pixel * channels));
    };
    machine_.parallel_ranges(window.pixels(), grain_for(channels), fill);
    for (size_t first = 0, count = 0; first < window.places(); first += count) {
      count = std::min(block_pixels(window), window.places() - first);
      const float* x = static_cast<const float*>(operands.x) + (first * filter_.weights.rows);
      products_->run(pointwise(count),
                     {x, 0, nullptr, operands.scratch, operands.scratch + block_bytes(window)});
      scatter(window, {reinterpret_cast<const float*>(operands.scratch), first, first + count}, y);
    }
    if (!filter_.activation) return;
    const Loop activate = vector_loop(machine_, "Activation");
    machine_.parallel_ranges(window.pixels() * channels, grain_for(1),
                             [&](size_t at, size_t end, size_t) {
                               activate({{y + at}, {1}, y + at, end - at, filter_.activation});
                             });
  }

 private:
  /// The products of the pixels [first, last) of x.
  struct Block {
    const float* products;
    size_t first;
    size_t last;
  };

  size_t block_pixels(const Window& window) const {
    const size_t most = std::max(kFewestPixels, machine_.workers() * kBlockFloats / columns_);
    return ceil_div(window.places(), ceil_div(window.places(), most));
  }

  size_t block_bytes(const Window& window) const {
    return round_up(block_pixels(window) * columns_ * sizeof(float), 2 * kCacheLine);
  }

  Window pointwise(size_t pixels) const {
    Window window;
    window.batch = 1;
    window.channels = filter_.weights.rows;
    window.axes.back().in = window.axes.back().out = static_cast<int64_t>(pixels);
    return window;
  }

  /// One row of the kernel takes each line of x to another line of y, so threads can share them.
  void scatter(const Window& window, const Block& block, float* y) const {
    const WindowAxis& width = window.width();
    const size_t top = block.first / width.out;
    const size_t lines = ceil_div(block.last, width.out) - top;
    const size_t grain = 2 * grain_for(width.out * width.kernel * window.channels);
    for (int64_t row = 0; row < window.depth().kernel * window.height().kernel; ++row) {
      machine_.parallel_ranges(lines, grain, [&](size_t line, size_t end, size_t) {
        for (; line < end; ++line) scatter_line(window, block, top + line, row, y);
      });
    }
  }

  void scatter_line(const Window& window, const Block& block, size_t line, int64_t kernel_row,
                    float* y) const {
    const auto& [depth, height, width] = window.axes;
    const int64_t image = line / height.out / depth.out;
    const int64_t plane =
        depth.start(line / height.out % depth.out) + (kernel_row / height.kernel * depth.dilation);
    const int64_t row =
        height.start(line % height.out) + (kernel_row % height.kernel * height.dilation);
    if (plane < 0 || plane >= depth.in || row < 0 || row >= height.in) return;
    const size_t channels = window.channels;
    const size_t members = channels / filter_.groups;
    y += ((((image * depth.in) + plane) * height.in) + row) * width.in * channels;
    const size_t start = line * width.out;
    const size_t end = std::min(block.last, start + width.out);
    for (size_t pixel = std::max(block.first, start); pixel < end; ++pixel) {
      const WindowAxis::Taps taps = width.taps(pixel - start);
      const int64_t run = width.dilation == 1 && members == channels ? taps.last - taps.first : 1;
      for (int64_t tap = taps.first; tap < taps.last; tap += run) {
        const float* from = block.products + ((pixel - block.first) * columns_) +
                            (((kernel_row * width.kernel) + tap) * members);
        float* to = y + ((taps.start + (tap * width.dilation)) * channels);
        for (size_t i = 0; i < channels; i += members) {
          add_to(to + i, from + (i * filter_.taps), run * members);
        }
      }
    }
  }

  const Machine& machine_;
  Filter filter_;
  size_t columns_;  ///< The products of a pixel.
  std::unique_ptr<Method> products_;
};

}  // namespace

std::unique_ptr<Method> make_col2im(const Machine& machine, const Filter& filter) {
  return std::make_unique<Col2im>(machine, filter);
}

}  // namespace backplane::cpu
