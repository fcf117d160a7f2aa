#include "base/shares.hpp"
#include "conv/method.hpp"
#include "conv/tiling.hpp"
#include "matmul/blocks.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kLineFloats = 16;
/// With fewer channels, the transforms cost more than they save.
constexpr size_t kFewestChannels = 16;
/// Weights up to this size stay near the L2 cache, so that a block of tiles can be small.
constexpr size_t kCachedBytes = size_t{640} << 10;
constexpr size_t kSmallBlock = 2 * kTileRows;
constexpr size_t kLargeBlock = 5 * kTileRows;
/// Narrower panels are multiplied together up to this many columns, and transformed back at once.
constexpr size_t kStripe = kMaxPanel;

class Winograd final : public Method {
 public:
  Winograd(const Machine& machine, const Filter& filter, const Window& window, Tiling tiling)
      : machine_(machine),
        kernels_(tile_kernels(machine)),
        tiling_(std::move(tiling)),
        points_(tiling_.transforms().points()),
        inputs_(filter.weights.columns / filter.taps),
        depth_(inputs_ * tiling_.pieces()),
        panels_(ceil_div(filter.weights.rows, kernels_.panel)),
        slice_(depth_ * kernels_.panel),
        bias_(filter.bias),
        activation_(filter.activation),
        zeros_(std::max(inputs_, kMaxPanel)) {
    const auto pack_all = [&](std::byte* memory) {
      machine.host().parallel_for(panels_, [&](size_t panel, size_t) {
        pack(filter, window, panel, reinterpret_cast<float*>(memory) + (panel * points_ * slice_));
      });
    };
    weights_ = machine.weights().share(filter.key + tiling_.key(), weight_bytes(), pack_all);
  }

  size_t scratch_bytes(const Window& window) const override {
    return machine_.workers() * cut(window).floats * sizeof(float);
  }

  void run(const Window& window, const Operands& operands) const override {
    const Cut chosen = cut(window);
    const auto end_of_block = [&](size_t begin, size_t limit) {
      return std::min(limit, round_up(begin + 1, panels_));
    };
    const auto run_piece = [&](const Piece& piece, size_t worker) {
      Block block;
      block.inputs = reinterpret_cast<float*>(operands.scratch) + (worker * chosen.floats);
      block.sums = block.inputs + (points_ * chosen.input_step);
      const size_t index = piece.begin / panels_;
      const size_t first = chosen.tiles * index / chosen.blocks;
      block.count = (chosen.tiles * (index + 1) / chosen.blocks) - first;
      block.corner = tiling_.corner(window, first);
      read_tiles(window, operands, chosen, block);
      const size_t end = piece.end - (index * panels_);
      for (size_t panel = piece.begin - (index * panels_), last = 0; panel < end; panel = last) {
        last = std::min(panel + (kStripe / kernels_.panel), end);
        multiply_points(chosen, block, panel, last);
        write_tiles(window, operands, chosen, block, panel, last);
      }
    };
    parallel_pieces(machine_, chosen.blocks * panels_, 1, end_of_block, run_piece);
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

  /// Some adjacent tiles, and their values at each point.
  struct Block {
    Tiling::Corner corner{};
    size_t count = 0;
    float* inputs = nullptr;
    float* sums = nullptr;
  };

  size_t weight_bytes() const { return panels_ * points_ * slice_ * sizeof(float); }
  /// The last piece's transform also writes whole vectors.
  size_t row_floats() const {
    return round_up(depth_ - inputs_ + round_up(inputs_, kLineFloats), kLineFloats);
  }

  /// A panel lies as [point][piece][input][column].
  void pack(const Filter& filter, const Window& window, size_t panel, float* memory) const {
    constexpr size_t kInputsAtOnce = 8;
    const size_t width = kernels_.panel;
    const size_t columns = std::min(width, bias_.size() - (panel * width));
    std::vector<Shape> pieces;
    for (size_t i = 0; i < tiling_.pieces(); ++i) pieces.push_back(tiling_.taps_of(window, i));
    std::vector<float> band(kInputsAtOnce * filter.taps * width);
    for (size_t input = 0; input < inputs_; ++input) {
      if (input % kInputsAtOnce == 0) {
        const size_t count = std::min(kInputsAtOnce, inputs_ - input) * filter.taps;
        const Matrix part =
            filter.weights.block(panel * width, input * filter.taps, columns, count);
        block_ops(machine_).gather(part.transposed(), band.data(), width);
      }
      const float* own = band.data() + (input % kInputsAtOnce * filter.taps * width);
      for (size_t piece = 0; piece < pieces.size(); ++piece) {
        const float* taps[kMostPoints];
        std::ranges::transform(pieces[piece], taps, [&](int64_t tap) {
          return tap < 0 ? zeros_.data() : own + (tap * width);
        });
        tiling_.transforms().weights(taps, memory + (((piece * inputs_) + input) * width), slice_);
      }
    }
  }

  Cut cut(const Window& window) const {
    const size_t tiles = tiling_.tiles(window);
    size_t blocks = ceil_div(tiles, weight_bytes() <= kCachedBytes ? kSmallBlock : kLargeBlock);
    while (blocks * panels_ % machine_.workers() != 0 && (blocks + 1) * kTileRows <= tiles) {
      ++blocks;
    }
    const size_t most = ceil_div(tiles, std::max<size_t>(blocks, 1));
    // An odd number of lines apart, so that the points fall in different sets of the cache.
    const auto spread = [](size_t floats) {
      return round_up(floats, 2 * kLineFloats) + kLineFloats;
    };
    const size_t input_step = spread(most * row_floats());
    const size_t sum_step = spread(most * sums_stride());
    return {tiles, blocks, input_step, sum_step, points_ * (input_step + sum_step)};
  }

  size_t sums_stride() const { return std::min(kStripe, panels_ * kernels_.panel); }

  void read_tiles(const Window& window, const Operands& operands, const Cut& cut,
                  const Block& block) const {
    Tiling::Corner corner = block.corner;
    for (size_t i = 0; i < block.count; ++i, tiling_.advance(window, corner)) {
      for (size_t piece = 0; piece < tiling_.pieces(); ++piece) {
        const float* pixels[kMostPoints];
        tiling_.find_pixels(window, corner, piece, static_cast<const float*>(operands.x),
                            zeros_.data(), pixels);
        tiling_.transforms().input(
            pixels, inputs_, block.inputs + (i * row_floats()) + (piece * inputs_), cut.input_step);
      }
    }
  }

  /// For the panels [first, last). While the rows pass over one slice of the weights, they fetch
  /// the next.
  void multiply_points(const Cut& cut, const Block& block, size_t first, size_t last) const {
    const size_t width = kernels_.panel;
    const size_t passes = ceil_div(block.count, kTileRows);
    const size_t fewest = block.count / passes;
    const size_t taller = block.count % passes;
    const auto slice_at = [&](size_t panel, size_t point) {
      return reinterpret_cast<const float*>(weights_.get()) +
             (((panel * points_) + point) * slice_);
    };
    Tile tile;
    tile.a_stride = row_floats() * sizeof(float);
    tile.steps = depth_;
    tile.sums_stride = sums_stride();
    tile.upcoming_step = ceil_div(width * sizeof(float), passes);
    for (size_t point = 0; point < points_; ++point) {
      for (size_t panel = first; panel < last; ++panel) {
        const size_t columns = std::min(width, bias_.size() - (panel * width));
        const float* next = panel + 1 < last || point + 1 == points_
                                ? slice_at(panel + 1, panel + 1 < last ? point : 0)
                                : slice_at(first, point + 1);
        tile.b = slice_at(panel, point);
        for (size_t pass = 0, row = 0; pass < passes; ++pass) {
          const size_t rows = fewest + (pass < taller ? 1 : 0);
          tile.a = block.inputs + (point * cut.input_step) + (row * row_floats());
          tile.sums = block.sums + (point * cut.sum_step) + (row * tile.sums_stride) +
                      ((panel - first) * width);
          tile.upcoming =
              reinterpret_cast<const char*>(next) + (pass * depth_ * tile.upcoming_step);
          kernels_.get(Arithmetic::f32, rows, columns)(tile);
          row += rows;
        }
      }
    }
  }

  void write_tiles(const Window& window, const Operands& operands, const Cut& cut,
                   const Block& block, size_t first, size_t last) const {
    const size_t column = first * kernels_.panel;
    TileResult result{};
    result.bias = bias_.data() + column;
    result.activation = activation_;
    result.channels = std::min(last * kernels_.panel, bias_.size()) - column;
    Tiling::Corner corner = block.corner;
    for (size_t i = 0; i < block.count; ++i, tiling_.advance(window, corner)) {
      const size_t at = tiling_.locate_result(window, corner, bias_.size(), result) + column;
      result.y = static_cast<float*>(operands.y) + at;
      if (operands.residual != nullptr) {
        result.residual = static_cast<const float*>(operands.residual) + at;
      }
      tiling_.transforms().output(block.sums + (i * sums_stride()), cut.sum_step, result);
    }
  }

  const Machine& machine_;
  const TileKernels& kernels_;
  Tiling tiling_;
  size_t points_;
  size_t inputs_;
  size_t depth_;
  size_t panels_;
  size_t slice_;  ///< The floats of one panel at one point.
  std::vector<float> bias_;
  Activation activation_;
  std::vector<float> zeros_;
  WeightBuffer weights_;
};

}  // namespace

std::unique_ptr<Method> make_winograd(const Machine& machine, const Filter& filter,
                                      const Window& window) {
  const size_t inputs = filter.weights.columns / filter.taps;
  const size_t outputs = filter.weights.rows;
  if (filter.x_dtype != DType::f32 || filter.groups != 1 ||
      std::min(inputs, outputs) < kFewestChannels) {
    return nullptr;
  }
  auto tiling = Tiling::choose(machine, window, inputs, outputs);
  return tiling ? std::make_unique<Winograd>(machine, filter, window, std::move(*tiling)) : nullptr;
}

}  // namespace backplane::cpu
