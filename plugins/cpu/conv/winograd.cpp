// Winograd convolution: a block of tiles is transformed, multiplied at each point, and transformed
// back. Inputs: [point][tile][piece][channel]. Weights: [panel][point][piece][step][column].
// Sums: [point][tile][column]. A worker has its own inputs and sums, and writes whole tiles of y.
//
// The transforms mix all the pixels of a tile, and rely on those that an output does not read to
// cancel. NaN, infinity and a huge outlier do not, so a tile that holds one is summed directly.
#include <bitset>
#include <cmath>

#include "base/shares.hpp"
#include "conv/method.hpp"
#include "conv/winograd_tiling.hpp"
#include "matmul/blocks.hpp"
#include "reduce/folds.hpp"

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
/// The most places along a row of any tile.
constexpr size_t kWidestTile = 5;

// Bounds on sums of squares: of a tile's points, under which its pixels need no closer look; of a
// pixel and of a panel of weights, under which no step can overflow; and on the ratio of two
// pixels', over which the larger's rounding errors would drown the smaller.
constexpr float kOrdinaryTile = 0x1p34F;
constexpr float kLargestPixel = 0x1p110F;
constexpr float kLargestPanel = 0x1p60F;
constexpr float kWidestRatio = 0x1p20F;

/// Copies `count` weights of each output of a panel, less their zero points, as [weight][column].
void read_band(const Machine& machine, const Filter& filter, size_t column, size_t first,
               size_t count, float* band) {
  const size_t width = tile_kernels(machine).panel;
  const size_t columns = std::min(width, filter.bias.size() - column);
  block_ops(machine).gather(filter.weights.block(column, first, columns, count).transposed(), band,
                            width);
  for (size_t i = 0; !filter.zero_points.empty() && i < columns; ++i) {
    const auto zero_point = static_cast<float>(filter.zero_points[column + i]);
    for (size_t row = 0; zero_point != 0 && row < count; ++row)
      band[(row * width) + i] -= zero_point;
  }
}

/// Whether no input can make the integer transforms overflow.
bool stays_exact(const Machine& machine, const Filter& filter) {
  std::vector<float> weights(filter.weights.columns);
  for (size_t output = 0; output < filter.bias.size(); ++output) {
    block_ops(machine).gather(filter.weights.block(output, 0, 1, weights.size()), weights.data(),
                              0);
    int64_t total = 0;
    for (const float weight : weights) {
      const float size = std::abs(weight - static_cast<float>(filter.zero_points[output]));
      if (size > kLargestIntegerWeight) return false;
      total += static_cast<int64_t>(size);
    }
    if (total * UINT8_MAX >= kIntegerResultLimit) return false;
  }
  return true;
}

/// Copies the pixels under the window at one place as [channel][tap], with zeros for padding.
void gather_window(const Window& window, const Tiling::Corner& at, const float* x, float* to) {
  const size_t taps = window.taps();
  int64_t place = at.image;
  for (size_t i = 0; i < Window::kMaxAxes; ++i) place = (place * window.axes[i].out) + at.place[i];
  std::fill_n(to, window.channels * taps, 0.0F);
  window.for_each_tap(place, [&](size_t tap, size_t pixel) {
    const float* from = x + (pixel * window.channels);
    for (size_t i = 0; i < window.channels; ++i) to[(i * taps) + tap] = from[i];
  });
}

class Winograd final : public Method {
 public:
  Winograd(const Machine& machine, const Filter& filter, const Window& window, Tiling tiling)
      : machine_(machine),
        kernels_(tile_kernels(machine)),
        filter_(filter),
        tiling_(std::move(tiling)),
        arithmetic_(filter.scales.empty() ? Arithmetic::f32 : Arithmetic::int16),
        per_step_(elements_per_step(arithmetic_)),
        points_(tiling_.transforms().points()),
        inputs_(filter.weights.columns / filter.taps),
        steps_(inputs_ / per_step_ * tiling_.pieces()),
        panels_(ceil_div(filter.weights.rows, kernels_.panel)),
        slice_(steps_ * kernels_.panel) {
    plain_.depth = arithmetic_ == Arithmetic::f32 ? filter.weights.columns : 0;
    plain_.columns = filter.weights.rows;
    plain_.panel_bytes = plain_.depth * kernels_.panel * sizeof(float);
    const auto pack_all = [&](std::byte* memory) {
      machine.host().parallel_for(panels_,
                                  [&](size_t panel, size_t) { pack(window, panel, memory); });
    };
    weights_ = machine.weights().share(filter.key + tiling_.key(),
                                       squares_offset() + (panels_ * sizeof(float)), pack_all);
    plain_.memory = WeightBuffer(weights_, weights_.get() + weight_bytes());
  }

  /// False if a weight is NaN, infinite or so large that a transform might overflow.
  bool has_ordinary_weights() const {
    const auto* squares = reinterpret_cast<const float*>(weights_.get() + squares_offset());
    return std::all_of(squares, squares + panels_, [](float sum) { return sum < kLargestPanel; });
  }

  size_t scratch_bytes(const Window& window) const override {
    return machine_.workers() * partition(window).floats * sizeof(float);
  }

  void run(const Window& window, const Operands& operands) const override {
    const Partition chosen = partition(window);
    const auto end_of_block = [&](size_t begin, size_t limit) {
      return std::min(limit, round_up(begin + 1, panels_));
    };
    const auto run_piece = [&](const Piece& piece, size_t worker) {
      Block block;
      block.inputs = reinterpret_cast<float*>(operands.scratch) + (worker * chosen.floats);
      block.sums = block.inputs + (points_ * chosen.input_step);
      block.padding = reinterpret_cast<std::byte*>(block.sums + (points_ * chosen.sum_step));
      block.windows = reinterpret_cast<float*>(block.padding) + round_up(inputs_, kLineFloats);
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
      Tiling::Corner corner = block.corner;
      for (size_t i = 0; block.direct.any() && i < block.count; ++i) {
        if (block.direct[i]) {
          sum_directly(window, operands, corner, block.windows, piece.begin % panels_, end);
        }
        tiling_.advance(window, corner);
      }
    };
    parallel_pieces(machine_, chosen.blocks * panels_, 1, end_of_block, run_piece);
  }

 private:
  /// The work is a list of panels for each block of tiles. Steps are between points, in floats.
  struct Partition {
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
    std::byte* padding = nullptr;     ///< A pixel.
    float* windows = nullptr;         ///< For a row of a tile that is summed directly.
    std::bitset<kLargeBlock> direct;  ///< Which tiles are.
  };

  size_t weight_bytes() const { return panels_ * points_ * slice_ * sizeof(float); }
  /// After the transformed weights come the plain ones, and then each panel's sum of squares.
  size_t squares_offset() const { return weight_bytes() + (panels_ * plain_.panel_bytes); }
  /// The last piece's transform also writes whole vectors.
  size_t row_floats() const {
    const size_t piece = inputs_ / per_step_;
    return round_up(steps_ - piece + round_up(piece, kLineFloats), kLineFloats);
  }

  float sum_of_squares(const float* x, size_t count) const {
    float sum = 0;
    fold_rows(machine_, Fold::sum_of_squares, x, 1, count, &sum);
    return sum;
  }

  void pack(const Window& window, size_t panel, std::byte* all) const {
    constexpr size_t kInputsAtOnce = 8;
    const size_t width = kernels_.panel;
    std::vector<Shape> pieces;
    for (size_t i = 0; i < tiling_.pieces(); ++i) pieces.push_back(tiling_.taps_of(window, i));
    float* const memory = reinterpret_cast<float*>(all) + (panel * points_ * slice_);
    float& squares = reinterpret_cast<float*>(all + squares_offset())[panel];
    // Floats are read straight into their plain panel.
    const bool keeps = plain_.depth != 0;
    std::vector<float> spare(keeps ? 0 : kInputsAtOnce * filter_.taps * width);
    auto* const plain =
        reinterpret_cast<float*>(all + weight_bytes() + (panel * plain_.panel_bytes));
    for (size_t input = 0; input < inputs_; input += per_step_) {
      float* const own = keeps ? plain + (input * filter_.taps * width)
                               : spare.data() + (input % kInputsAtOnce * filter_.taps * width);
      if (input % kInputsAtOnce == 0) {
        const size_t count = std::min(kInputsAtOnce, inputs_ - input) * filter_.taps;
        read_band(machine_, filter_, panel * width, input * filter_.taps, count, own);
        if (keeps) squares += sum_of_squares(own, count * width);
      }
      for (size_t piece = 0; piece < pieces.size(); ++piece) {
        pack_step(own, pieces[piece], memory + (((piece * inputs_) + input) / per_step_ * width));
      }
    }
  }

  /// `band` has the taps of each of the step's inputs.
  void pack_step(const float* band, const Shape& piece, float* to) const {
    static constexpr float kZeros[kMaxPanel] = {};
    const size_t width = kernels_.panel;
    const auto transform = [&](size_t input, float* points, size_t step) {
      const float* taps[kMostPoints];
      std::ranges::transform(piece, taps, [&](int64_t tap) {
        return tap < 0 ? kZeros : band + (((input * filter_.taps) + tap) * width);
      });
      tiling_.transforms().weights(taps, points, step);
    };
    if (arithmetic_ == Arithmetic::f32) return transform(0, to, slice_);
    float pairs[kMostPoints * 2 * kMaxPanel];
    for (const size_t input : {0, 1}) transform(input, pairs + (input * width), 2 * width);
    for (size_t point = 0; point < points_; ++point) {
      block_ops(machine_).pack(pairs + (point * 2 * width), 2, Format::int16_pairs, 0,
                               to + (point * slice_));
    }
  }

  Partition partition(const Window& window) const {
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
    return {tiles, blocks, input_step, sum_step,
            (points_ * (input_step + sum_step)) + round_up(inputs_, kLineFloats) +
                round_up(kWidestTile * plain_.depth, kLineFloats)};
  }

  size_t sums_stride() const { return std::min(kStripe, panels_ * kernels_.panel); }

  void read_tiles(const Window& window, const Operands& operands, const Partition& split,
                  Block& block) const {
    std::memset(block.padding, operands.zero_point, inputs_ * width_of(filter_.x_dtype));
    const size_t row = row_floats();
    const size_t piece_floats = inputs_ / per_step_;
    TileSource source{{}, inputs_, filter_.x_dtype, operands.zero_point};
    Tiling::Corner corner = block.corner;
    for (size_t i = 0; i < block.count; ++i, tiling_.advance(window, corner)) {
      for (size_t piece = 0; piece < tiling_.pieces(); ++piece) {
        tiling_.find_pixels(window, corner, piece, static_cast<const std::byte*>(operands.x),
                            block.padding, source);
        const float squares = tiling_.transforms().input(
            source, block.inputs + (i * row) + (piece * piece_floats), split.input_step);
        if (!(squares < kOrdinaryTile) && has_outlier(source, block.padding)) block.direct.set(i);
      }
    }
  }

  bool has_outlier(const TileSource& source, const std::byte* padding) const {
    float least = HUGE_VALF;
    float most = 0;
    for (const std::byte* pixel : std::span(source.pixels, points_)) {
      if (pixel == padding) continue;
      const float squares = sum_of_squares(reinterpret_cast<const float*>(pixel), inputs_);
      if (!(squares < kLargestPixel)) return true;
      least = std::min(least, squares);
      most = std::max(most, squares);
    }
    return most / kWidestRatio > least;
  }

  /// Computes the panels [first, last) of a tile from the plain weights.
  void sum_directly(const Window& window, const Operands& operands, const Tiling::Corner& corner,
                    float* windows, size_t first, size_t last) const {
    const size_t column = first * kernels_.panel;
    const Panels weights = plain_.some(first, last, kernels_.panel);
    TileResult tile{};
    size_t at = tiling_.locate_result(window, corner, plain_.columns, tile) + column;
    Product product{&weights, {}};
    Epilogue& epilogue = product.epilogue;
    epilogue.stride = tile.column_step;
    epilogue.bias = filter_.bias.data() + column;
    epilogue.activation = filter_.activation;
    for (size_t row = 0; row < tile.rows; ++row, at += tile.row_step) {
      for (size_t i = 0; i < tile.columns; ++i) {
        gather_window(window, tiling_.within(window, corner, row, i),
                      static_cast<const float*>(operands.x), windows + (i * plain_.depth));
      }
      epilogue.y = static_cast<float*>(operands.y) + at;
      if (operands.residual != nullptr) {
        epilogue.residual = static_cast<const float*>(operands.residual) + at;
      }
      multiply_here(machine_, {windows, tile.columns, plain_.depth * sizeof(float)}, {&product, 1});
    }
  }

  /// For the panels [first, last). While the rows pass over one slice of the weights, they fetch
  /// the next.
  void multiply_points(const Partition& split, const Block& block, size_t first,
                       size_t last) const {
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
    tile.steps = steps_;
    tile.sums_stride = sums_stride();
    tile.upcoming_step = ceil_div(width * sizeof(float), passes);
    for (size_t point = 0; point < points_; ++point) {
      for (size_t panel = first; panel < last; ++panel) {
        const size_t columns = std::min(width, filter_.bias.size() - (panel * width));
        const float* next = panel + 1 < last || point + 1 == points_
                                ? slice_at(panel + 1, panel + 1 < last ? point : 0)
                                : slice_at(first, point + 1);
        tile.b = slice_at(panel, point);
        for (size_t pass = 0, row = 0; pass < passes; ++pass) {
          const size_t rows = fewest + (pass < taller ? 1 : 0);
          tile.a =
              block.inputs + (point * split.input_step) + (row * tile.a_stride / sizeof(float));
          tile.sums = block.sums + (point * split.sum_step) + (row * tile.sums_stride) +
                      ((panel - first) * width);
          tile.upcoming =
              reinterpret_cast<const char*>(next) + (pass * steps_ * tile.upcoming_step);
          kernels_.get(arithmetic_, rows, columns)(tile);
          row += rows;
        }
      }
    }
  }

  void write_tiles(const Window& window, const Operands& operands, const Partition& split,
                   const Block& block, size_t first, size_t last) const {
    const size_t column = first * kernels_.panel;
    TileResult result{};
    result.bias = filter_.bias.data() + column;
    result.activation = filter_.activation;
    if (!filter_.scales.empty()) result.scales = filter_.scales.data() + column;
    result.requantization = &filter_.requantization;
    result.residual_dtype = filter_.residual_dtype;
    const size_t width = width_of(filter_.y_dtype);
    result.channels = std::min(last * kernels_.panel, filter_.bias.size()) - column;
    Tiling::Corner corner = block.corner;
    for (size_t i = 0; i < block.count; ++i, tiling_.advance(window, corner)) {
      if (block.direct[i]) continue;
      const size_t at = tiling_.locate_result(window, corner, filter_.bias.size(), result) + column;
      result.y = static_cast<char*>(operands.y) + (at * width);
      if (operands.residual != nullptr) {
        result.residual = static_cast<const char*>(operands.residual) + (at * width);
      }
      tiling_.transforms().output(block.sums + (i * sums_stride()), split.sum_step, result);
    }
  }

  const Machine& machine_;
  const TileKernels& kernels_;
  Filter filter_;
  Tiling tiling_;
  Arithmetic arithmetic_;
  size_t per_step_;  ///< Inputs in a step of a product.
  size_t points_;
  size_t inputs_;
  size_t steps_;
  size_t panels_;
  size_t slice_;  ///< The floats of one panel at one point.

  WeightBuffer weights_;
  Panels plain_;  ///< Rows are [input][tap]. It has none for integers.
};

}  // namespace

std::unique_ptr<Method> make_winograd(const Machine& machine, const Filter& filter,
                                      const Window& window) {
  const size_t inputs = filter.weights.columns / filter.taps;
  const size_t outputs = filter.weights.rows;
  const bool integer = !filter.scales.empty();
  const bool suits = integer ? !machine.instructions().byte_dots && width_of(filter.y_dtype) == 1 &&
                                   inputs % 2 == 0
                             : filter.x_dtype == DType::f32;
  if (!suits || filter.groups != 1 || std::min(inputs, outputs) < kFewestChannels) {
    return nullptr;
  }
  auto tiling = Tiling::choose(machine, window, inputs, outputs, integer);
  if (!tiling) return nullptr;
  if (integer ? !stays_exact(machine, filter) : inputs * tiling->pieces() > kLongestSum)
    return nullptr;
  auto method = std::make_unique<Winograd>(machine, filter, window, std::move(*tiling));
  return method->has_ordinary_weights() ? std::move(method) : nullptr;
}

}  // namespace backplane::cpu
