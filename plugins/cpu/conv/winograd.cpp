#include "conv/method.hpp"
#include "conv/transforms.hpp"
#include "matmul/blocks.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kTaps = 9;
constexpr size_t kLineFloats = 16;
/// With fewer channels, the transforms cost more than they save.
constexpr size_t kFewestChannels = 16;
/// A product with fewer rows than this waits for its weights to come from memory.
constexpr size_t kRowsToHideMemory = 16;
/// Weights up to this size stay in the L2 cache, so that a block of tiles can be small.
constexpr size_t kCachedBytes = size_t{640} << 10;
constexpr size_t kSmallBlock = 2 * kTileRows;
constexpr size_t kLargeBlock = 5 * kTileRows;

class Winograd final : public Method {
 public:
  Winograd(const Machine& machine, const Filter& filter, size_t size)
      : machine_(machine),
        kernels_(tile_kernels(machine)),
        transforms_(transforms(machine, size)),
        size_(size),
        points_((size + 2) * (size + 2)),
        inputs_(filter.weights.columns / kTaps),
        panels_(ceil_div(filter.weights.rows, kernels_.panel)),
        slice_(inputs_ * kernels_.panel),
        bias_(filter.bias),
        activation_(filter.activation),
        zeros_(inputs_) {
    weights_ = machine.weights().share(
        filter.key + " winograd " + std::to_string(size), weight_bytes(), [&](std::byte* memory) {
          machine.host().parallel_for(panels_, [&](size_t panel, size_t) {
            pack(filter.weights, panel, reinterpret_cast<float*>(memory));
          });
        });
  }

  size_t scratch_bytes(const Window& window) const override {
    return machine_.workers() * cut(window).floats * sizeof(float);
  }

  void run(const Window& window, const Operands& operands) const override {
    const Cut chosen = cut(window);
    const auto run_range = [&](size_t begin, size_t end, size_t worker) {
      float* inputs = reinterpret_cast<float*>(operands.scratch) + (worker * chosen.floats);
      float* sums = inputs + (points_ * chosen.input_step);
      for (size_t item = begin; item < end; ++item) {
        const size_t block = item / panels_;
        const size_t panel = item % panels_;
        const size_t first = chosen.tiles * block / chosen.blocks;
        const size_t count = (chosen.tiles * (block + 1) / chosen.blocks) - first;
        for (size_t i = 0; (item == begin || panel == 0) && i < count; ++i) {
          read_tile(window, operands, first + i, inputs + (i * row_floats()), chosen.input_step);
        }
        multiply_points(chosen, panel, count, inputs, sums);
        for (size_t i = 0; i < count; ++i) {
          transforms_.output(sums + (i * kernels_.panel), chosen.sum_step,
                             result_of(window, operands, first + i, panel));
        }
      }
    };
    machine_.parallel_ranges(chosen.blocks * panels_, 1, run_range);
  }

 private:
  /// The work is a list of panels for each block of tiles. Steps are between points, in floats.
  struct Cut {
    size_t tiles;
    size_t blocks;
    size_t input_step;
    size_t sum_step;
    size_t floats;  ///< Of each worker's scratch memory.
  };

  /// A tile's image and first output.
  struct Corner {
    int64_t image;
    int64_t top;
    int64_t left;
  };

  size_t weight_bytes() const { return panels_ * points_ * slice_ * sizeof(float); }
  size_t row_floats() const { return round_up(inputs_, kLineFloats); }

  /// The weights lie as [panel][point][input][column], which is the order they are read in.
  void pack(const Matrix& weights, size_t panel, float* memory) const {
    constexpr size_t kInputsAtOnce = 8;
    const size_t width = kernels_.panel;
    const size_t columns = std::min(width, weights.rows - (panel * width));
    alignas(64) float band[kInputsAtOnce * kTaps * kMaxPanel] = {};
    for (size_t input = 0; input < inputs_; input += kInputsAtOnce) {
      const size_t count = std::min(kInputsAtOnce, inputs_ - input);
      const Matrix part = weights.block(panel * width, input * kTaps, columns, count * kTaps);
      block_ops(machine_).gather(part.transposed(), band, width);
      for (size_t i = 0; i < count; ++i) {
        transforms_.weights(band + (i * kTaps * width),
                            memory + (panel * points_ * slice_) + ((input + i) * width), slice_);
      }
    }
  }

  Cut cut(const Window& window) const {
    const size_t tiles =
        window.batch * ceil_div(window.height().out, size_) * ceil_div(window.width().out, size_);
    size_t blocks = ceil_div(tiles, weight_bytes() <= kCachedBytes ? kSmallBlock : kLargeBlock);
    while (blocks * panels_ % machine_.workers() != 0 && (blocks + 1) * kTileRows <= tiles)
      ++blocks;
    const size_t most = ceil_div(tiles, std::max<size_t>(blocks, 1));
    // An odd number of lines apart, so that the points fall in different sets of the cache.
    const auto spread = [](size_t floats) {
      return round_up(floats, 2 * kLineFloats) + kLineFloats;
    };
    const size_t input_step = spread(most * row_floats());
    const size_t sum_step = spread(most * kernels_.panel);
    return {tiles, blocks, input_step, sum_step, points_ * (input_step + sum_step)};
  }

  Corner corner_of(const Window& window, size_t tile) const {
    const size_t across = ceil_div(window.width().out, size_);
    const size_t down = ceil_div(window.height().out, size_);
    return {static_cast<int64_t>(tile / across / down),
            static_cast<int64_t>(tile / across % down * size_),
            static_cast<int64_t>(tile % across * size_)};
  }

  void read_tile(const Window& window, const Operands& operands, size_t tile, float* points,
                 size_t step) const {
    const auto [image, top, left] = corner_of(window, tile);
    const Slide& height = window.height();
    const Slide& width = window.width();
    const auto edge = static_cast<int64_t>(size_ + 2);
    const float* pixels[kMostPoints];
    const float** next = pixels;
    for (int64_t y = top - height.before; y < top - height.before + edge; ++y) {
      for (int64_t x = left - width.before; x < left - width.before + edge; ++x) {
        const bool inside = y >= 0 && y < height.in && x >= 0 && x < width.in;
        *next++ = inside ? static_cast<const float*>(operands.x) +
                               (((((image * height.in) + y) * width.in) + x) * inputs_)
                         : zeros_.data();
      }
    }
    transforms_.input(pixels, inputs_, points, step);
  }

  /// While the rows pass over one point's weights, they fetch the next one's.
  void multiply_points(const Cut& cut, size_t panel, size_t count, const float* inputs,
                       float* sums) const {  // NOLINT(readability-non-const-parameter)
    const size_t width = kernels_.panel;
    const size_t columns = std::min(width, bias_.size() - (panel * width));
    const size_t passes = ceil_div(count, kTileRows);
    const float* weights = reinterpret_cast<float*>(weights_.get()) + (panel * points_ * slice_);
    Tile tile;
    tile.a_stride = row_floats() * sizeof(float);
    tile.steps = inputs_;
    tile.sums_stride = width;
    tile.upcoming_step = ceil_div(width * sizeof(float), passes);
    for (size_t point = 0; point < points_; ++point, weights += slice_) {
      tile.b = weights;
      for (size_t pass = 0, row = 0; pass < passes; ++pass) {
        const size_t rows = (count - row) / (passes - pass);
        tile.a = inputs + (point * cut.input_step) + (row * row_floats());
        tile.sums = sums + (point * cut.sum_step) + (row * width);
        tile.upcoming =
            reinterpret_cast<const char*>(weights + slice_) + (pass * inputs_ * tile.upcoming_step);
        kernels_.get(Arithmetic::f32, rows, columns)(tile);
        row += rows;
      }
    }
  }

  TileResult result_of(const Window& window, const Operands& operands, size_t tile,
                       size_t panel) const {
    const auto [image, top, left] = corner_of(window, tile);
    const size_t outputs = bias_.size();
    const size_t column = panel * kernels_.panel;
    const size_t row_step = window.width().out * outputs;
    const size_t at =
        (((image * window.height().out) + top) * row_step) + (left * outputs) + column;
    const auto* residual = static_cast<const float*>(operands.residual);
    return {static_cast<float*>(operands.y) + at,
            residual == nullptr ? nullptr : residual + at,
            bias_.data() + column,
            activation_,
            std::min<size_t>(size_, window.height().out - top),
            std::min<size_t>(size_, window.width().out - left),
            std::min(kernels_.panel, outputs - column),
            row_step,
            outputs};
  }

  const Machine& machine_;
  const TileKernels& kernels_;
  const Transforms& transforms_;
  size_t size_;
  size_t points_;
  size_t inputs_;
  size_t panels_;
  size_t slice_;  ///< The floats of one panel at one point.
  std::vector<float> bias_;
  Activation activation_;
  std::vector<float> zeros_;
  WeightBuffer weights_;
};

/// The edge of the quickest tile, or 1 for the direct method. Larger tiles do less arithmetic,
/// but have more weights to read.
size_t quickest_size(const Filter& filter, const Window& window) {
  constexpr size_t kManyWeights = kTaps * 256 * 256;
  const int64_t height = window.height().out;
  const int64_t width = window.width().out;
  if (height < 0 || width < 0) {
    return filter.weights.rows * filter.weights.columns > kManyWeights ? 2 : 4;
  }
  const size_t batch = std::max<int64_t>(1, static_cast<int64_t>(window.batch));
  const auto cost = [&](size_t size) {
    const size_t tiles = batch * ceil_div(height, size) * ceil_div(width, size);
    return (size + 2) * (size + 2) * std::max(tiles, kRowsToHideMemory);
  };
  return std::ranges::min({size_t{1}, size_t{2}, size_t{4}}, {}, cost);
}

}  // namespace

std::unique_ptr<Method> make_winograd(const Machine& machine, const Filter& filter,
                                      const Window& window) {
  const auto fits = [](const Slide& s) {
    return s.kernel == 3 && s.stride == 1 && s.dilation == 1;
  };
  if (filter.x_dtype != DType::f32 || filter.groups != 1 || !fits(window.height()) ||
      !fits(window.width()) || window.depth().in != 1 || !window.depth().is_pointwise() ||
      std::min(filter.weights.rows, filter.weights.columns / kTaps) < kFewestChannels) {
    return nullptr;
  }
  const size_t size = quickest_size(filter, window);
  return size == 1 ? nullptr : std::make_unique<Winograd>(machine, filter, size);
}

}  // namespace backplane::cpu
