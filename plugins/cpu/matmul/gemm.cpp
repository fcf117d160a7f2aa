// The blocked GEMM. Its loops, from the outside: a block of rows of A, a panel of B, a slice of the
// depth, and a tile. A block's sums lie as [row][panel width] until the last slice, when the
// epilogue stores them. Each element of the result is summed and written by one thread.
#include "matmul/gemm.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "base/shares.hpp"
#include "matmul/blocks.hpp"
#include "matmul/gemv.hpp"

namespace backplane::cpu {
namespace {

/// A block of A has at most this many tiles, so that it and its sums stay in the L2 cache.
constexpr size_t kBlockTiles = 36;
/// Fewer tiles than this do not repay reading a panel.
constexpr size_t kFewestTiles = 6;
/// Tiles that are finished in one call. Their stores drain while the next ones are multiplied.
constexpr size_t kFinishedTiles = 6;
/// Two bounds on the part of a panel that all the tiles of a block pass over before the next part.
constexpr size_t kSliceSteps = 768;
constexpr size_t kSliceBytes = size_t{96} << 10;
/// The same for a panel that is first expanded into the L1 cache.
constexpr size_t kBandBytes = size_t{24} << 10;
/// Floats are summed in f32 over about this many steps at most, and from there on in f64.
constexpr size_t kStepsInF32 = size_t{1} << 16;
/// Steps of a tile that are worth waking a thread for.
constexpr size_t kStepsWorthAThread = 512;
/// How far ahead a lone tile fetches, in bytes. It reads as fast as memory delivers.
constexpr size_t kLead = 8192;

/// Takes the line from the core that last read it, so that the store need not wait for that.
void fetch_to_write(const char* at) {
#ifdef __x86_64__
  asm volatile("prefetchw %0" : : "m"(*at));
#else
  __builtin_prefetch(at, 1);
#endif
}

void fetch_result(const Epilogue& epilogue, const Patch& patch) {
  const auto fetch = [&](const void* matrix, DType dtype, const auto& fetch_line) {
    const size_t size = dtype == DType::f32 ? sizeof(float) : bp::bits(dtype) / 8;
    const size_t stride = epilogue.stride * size;
    const auto* at =
        static_cast<const char*>(matrix) + (patch.row * stride) + (patch.column * size);
    // Narrow panels share a line, which the first of them fetches.
    const size_t skipped = -(patch.column * size) % kCacheLine;
    for (size_t i = skipped; i < patch.columns * size; i += kCacheLine) {
      for (size_t row = 0; row < patch.rows; ++row) fetch_line(at + (row * stride) + i);
    }
  };
  fetch(epilogue.y, epilogue.dtype, [](const char* at) { fetch_to_write(at); });
  if (epilogue.residual != nullptr && epilogue.residual != epilogue.y) {
    fetch(epilogue.residual, epilogue.residual_dtype,
          [](const char* at) { __builtin_prefetch(at); });
  }
}

/// Moves sums into their totals. Before the last slice, it hands the totals back.
void carry(std::span<double> totals, float* sums, bool last) {
  for (size_t i = 0; i < totals.size(); ++i) {
    totals[i] += sums[i];
    sums[i] = last ? static_cast<float>(totals[i]) : 0;
  }
}

/// Numbers the tiles of a product by block of rows, then panel, then row, and computes pieces of
/// that range. Equal ranges are equal work whatever the shape.
class BlockedGemm {
 public:
  BlockedGemm(const Machine& machine, const Rows& a, std::span<const Product> products,
              size_t workers)
      : machine_(machine),
        kernels_(tile_kernels(machine)),
        ops_(block_ops(machine)),
        finish_(finish_of(machine)),
        a_(a),
        products_(products),
        steps_(products[0].b->steps()),
        tiles_(ceil_div(a.count, kTileRows)),
        blocks_(ceil_div(tiles_, kBlockTiles)),
        shared_(workers > 1),
        gemv_(a.count == 1 && steps_ <= kStepsInF32) {
    for (const Product& product : products) {
      panels_ += panels_of(product);
      gemv_ = gemv_ && row_kernel(machine, product.b->format, 1) != nullptr;
    }
    if (splits_rows(tiles_ / workers)) blocks_ = round_up(blocks_, workers);
  }

  size_t size() const { return tiles_ * panels_; }
  size_t grain() const { return ceil_div(kStepsWorthAThread, steps_); }

  /// A piece is the rest of a panel. A share's last is halved, so that threads finish together.
  size_t cut(size_t begin, size_t limit) const {
    if (gemv_) {
      const Place place = locate(begin);
      const size_t left = std::min(panels_of(*place.product) - place.panel, limit - begin);
      return begin + std::bit_floor(std::min(left, kMostStreams));
    }
    const Tiles tiles = tiles_from(begin);
    const size_t count = tiles.last - tiles.first;
    const size_t left = limit - begin;
    if (count < left) return begin + count;
    return shared_ && left >= 2 * kFewestTiles ? begin + (left / 2) : limit;
  }

  void run(const Piece& piece) const {
    if (gemv_) return run_row(locate(piece.begin), piece.end - piece.begin);
    const Tiles tiles = tiles_from(piece.begin);
    const size_t last = tiles.first + (piece.end - piece.begin);
    const bool moves_on = last == tiles.last && piece.end < piece.limit;
    run_panel(locate(tiles.panel), moves_on ? locate((tiles.panel + 1) % panels_) : Place{},
              tiles.first, last);
  }

 private:
  /// Tiles [first, last) of a panel, which counts through all the products.
  struct Tiles {
    size_t panel;
    size_t first;
    size_t last;
  };

  struct Place {
    const Product* product = nullptr;
    size_t panel = 0;
  };

  /// Some steps of a panel, as they lie in memory.
  struct Slice {
    const std::byte* data = nullptr;
    size_t steps = 0;
    size_t bytes = 0;
  };

  size_t panels_of(const Product& product) const {
    return ceil_div(product.b->columns, kernels_.panel);
  }

  /// Threads that split the columns each read their own weights, but must pass rows between their
  /// caches. It is cheaper to split the rows if the weights are light, or if each thread has so
  /// many tiles that fetching them all is hidden.
  bool splits_rows(size_t tiles_each) const {
    constexpr size_t kTilesToHideAVector = 5;
    const Panels& b = *products_[0].b;
    if (b.expands() || tiles_each < kFewestTiles) return false;
    const size_t columns = panels_ * kernels_.panel;
    return tiles_each >= kTilesToHideAVector * kernels_.panel / kernels_.lanes ||
           2 * steps_ * columns <= 3 * a_.count * (b.depth + columns);
  }

  /// From the tile with this number to the end of its block.
  Tiles tiles_from(size_t index) const {
    const size_t block = ((((index / panels_) + 1) * blocks_) - 1) / tiles_;
    const size_t top = tiles_ * block / blocks_;
    const size_t height = (tiles_ * (block + 1) / blocks_) - top;
    index -= top * panels_;
    return {index / height, top + (index % height), top + height};
  }

  Place locate(size_t panel) const {
    for (const Product& product : products_) {
      if (panel < panels_of(product)) return {&product, panel};
      panel -= panels_of(product);
    }
    return {};
  }

  Slice slice_at(Place place, size_t step) const {
    if (place.product == nullptr) return {};
    const Panels& b = *place.product->b;
    const size_t most = std::min(
        kSliceSteps, (b.expands() ? kBandBytes : kSliceBytes) / (kernels_.panel * kStepBytes));
    const size_t steps = b.runs != nullptr ? steps_ : std::min(steps_ - step, most);
    const size_t step_bytes = packed_bytes(b.expands() ? b.format : Format::f32, 1, kernels_.panel);
    return {b.memory.get() + (place.panel * b.panel_bytes) + (step * step_bytes), steps,
            steps * step_bytes};
  }

  Patch patch_at(Place place, size_t row, size_t rows) const {
    const size_t column = place.panel * kernels_.panel;
    return {row, column, rows, std::min(kernels_.panel, place.product->b->columns - column)};
  }

  void run_row(Place place, size_t panels) const {
    alignas(kCacheLine) float sums[kMostStreams * kMaxPanel];
    const Panels& b = *place.product->b;
    row_kernel(machine_, b.format, panels)(static_cast<const float*>(a_.data), b, place.panel,
                                           sums);
    for (size_t i = 0; i < panels; ++i, ++place.panel) {
      finish_(a_, *place.product, patch_at(place, 0, 1), sums + (i * kernels_.panel));
    }
  }

  /// Weights come from far memory, so while the tiles pass over one slice they fetch the next.
  void run_panel(Place place, Place next, size_t first, size_t last) const {
    alignas(kCacheLine) float sums[kBlockTiles * kTileRows * kMaxPanel];
    alignas(kCacheLine) float band[kBandBytes / sizeof(float)];
    const Panels& b = *place.product->b;
    const bool deep = steps_ > kStepsInF32 && !is_integer(b.arithmetic());
    std::vector<double> carried(deep ? (first_row(last) - first_row(first)) * kernels_.panel : 0);
    if (deep) std::fill_n(sums, carried.size(), 0.0F);
    for (size_t step = 0, carried_steps = 0; step < steps_;) {
      const Slice slice = slice_at(place, step);
      const bool finishes = step + slice.steps == steps_;
      if (deep && (finishes || step - carried_steps >= kStepsInF32)) {
        carry(carried, sums, finishes);
        carried_steps = step;
      }
      Slice upcoming = finishes ? slice_at(next, 0) : slice_at(place, step + slice.steps);
      if (last - first == 1 && !b.expands())
        upcoming = {slice.data + kLead, slice.steps, slice.bytes};
      if (b.expands()) ops_.expand(b, place.panel, step, slice.steps, band);
      Tile tile;
      tile.a = static_cast<const std::byte*>(a_.data) + (first_row(first) * a_.stride) +
               (step * kStepBytes);
      tile.a_stride = a_.stride;
      tile.b = b.expands() ? static_cast<const void*>(band) : slice.data;
      tile.steps = slice.steps;
      tile.runs = b.runs != nullptr ? b.runs + place.panel : nullptr;
      tile.sums = sums;
      tile.sums_stride = kernels_.panel;
      tile.accumulate = step != 0;
      tile.upcoming = upcoming.data;
      tile.upcoming_step = std::min(kernels_.panel * kStepBytes,
                                    ceil_div(upcoming.bytes, slice.steps * (last - first)));
      for (size_t index = first; index < last; index += kFinishedTiles) {
        run_tiles(place, tile, index, std::min(index + kFinishedTiles, last), finishes);
      }
      step += slice.steps;
    }
  }

  /// Leaves `tile` ready for those that follow.
  void run_tiles(Place place, Tile& tile, size_t first, size_t last, bool finishes) const {
    const Product& product = *place.product;
    auto* const sums = static_cast<float*>(tile.sums);
    Patch patch = patch_at(place, first_row(first), 0);
    for (size_t index = first; index < last; ++index) {
      const size_t rows = first_row(index + 1) - (patch.row + patch.rows);
      if (finishes)
        fetch_result(product.epilogue, {patch.row + patch.rows, patch.column, rows, patch.columns});
      if (a_.squares != nullptr) tile.squares = a_.squares + (index * squares_count(1, steps_));
      kernels_.get(product.b->arithmetic(), rows, patch.columns)(tile);
      patch.rows += rows;
      tile.a = static_cast<const std::byte*>(tile.a) + (rows * a_.stride);
      tile.sums = sums + (patch.rows * kernels_.panel);
      tile.upcoming =
          static_cast<const std::byte*>(tile.upcoming) + (tile.steps * tile.upcoming_step);
    }
    if (!finishes) return;
    finish_(a_, product, patch, sums);
    if (!tile.accumulate) tile.sums = sums;
  }

  /// The last few tiles are one row short, since a tile of one or two rows would leave the
  /// multipliers idle.
  size_t first_row(size_t tile) const { return (tile * short_rows_) + std::min(tile, tall_tiles_); }

  const Machine& machine_;
  const TileKernels& kernels_;
  const BlockOps& ops_;
  Finish finish_;
  const Rows& a_;
  std::span<const Product> products_;
  size_t steps_;
  size_t tiles_;
  size_t short_rows_ = a_.count / tiles_;
  size_t tall_tiles_ = a_.count % tiles_;
  size_t blocks_;
  bool shared_;
  bool gemv_;
  size_t panels_ = 0;
};

size_t converted_stride(const Matrix& a, Arithmetic arithmetic) {
  return round_up(ceil_div(a.columns, elements_per_step(arithmetic)) * kStepBytes, kCacheLine);
}

}  // namespace

void multiply(const Machine& machine, const Rows& a, std::span<const Product> products) {
  if (a.count == 0) return;
  const BlockedGemm gemm(machine, a, products, machine.workers());
  parallel_pieces(
      machine, gemm.size(), gemm.grain(),
      [&](size_t begin, size_t limit) { return gemm.cut(begin, limit); },
      [&](const Piece& piece, size_t) { gemm.run(piece); });
}

void multiply_here(const Machine& machine, const Rows& a, std::span<const Product> products) {
  if (a.count == 0) return;
  const BlockedGemm gemm(machine, a, products, 1);
  for (Piece piece{0, 0, gemm.size()}; piece.begin < piece.limit; piece.begin = piece.end) {
    piece.end = gemm.cut(piece.begin, piece.limit);
    machine.poll();
    gemm.run(piece);
  }
}

void measure_rows(const Machine& machine, Rows& a, size_t steps, Squares* squares) {
  a.squares = squares;
  const size_t tiles = ceil_div(a.count, kTileRows);
  const auto measure = tile_kernels(machine).measure;
  Tile tile;
  tile.a = a.data;
  tile.a_stride = a.stride;
  tile.steps = steps;
  for (size_t index = 0; index < tiles; ++index, squares += squares_count(1, steps)) {
    const size_t rows = (a.count / tiles) + (index < a.count % tiles ? 1 : 0);
    measure(tile, rows, squares);
    tile.a = static_cast<const std::byte*>(tile.a) + (rows * a.stride);
  }
}

size_t rows_bytes(const Matrix& a, Arithmetic arithmetic) {
  const bool ready =
      (arithmetic == Arithmetic::f32 && a.dtype == DType::f32) ||
      (arithmetic == Arithmetic::bf16 && a.dtype == DType::bf16 && a.columns % 2 == 0);
  if (ready && a.column_stride == 1) return 0;
  return a.rows * (converted_stride(a, arithmetic) + sizeof(int32_t));
}

Rows to_rows(const Machine& machine, const Matrix& a, Arithmetic arithmetic, void* scratch,
             float scale, int32_t zero_point) {
  if (rows_bytes(a, arithmetic) == 0) return {a.data, a.rows, a.row_stride * bp::bits(a.dtype) / 8};
  const BlockOps& ops = block_ops(machine);
  const size_t stride = converted_stride(a, arithmetic);
  auto* rows = static_cast<std::byte*>(scratch);
  auto* sums = reinterpret_cast<int32_t*>(rows + (a.rows * stride));
  const bool coded = a.dtype == DType::u8 || a.dtype == DType::i8;
  const int32_t shift = a.dtype == DType::i8 ? 128 : 0;
  const bool dense = a.dtype == DType::f32 && a.column_stride == 1;
  machine.parallel_ranges(a.rows, grain_for(a.columns), [&](size_t begin, size_t end, size_t) {
    constexpr size_t kPiece = 4096;
    alignas(kCacheLine) float piece[kPiece];
    for (size_t row = begin; row < end; ++row) {
      sums[row] = 0;
      for (size_t column = 0; column < a.columns; column += kPiece) {
        const Matrix part = a.block(row, column, 1, std::min(kPiece, a.columns - column));
        if (!dense) ops.gather(part, piece, 0);
        void* to = rows + (row * stride) + (column / elements_per_step(arithmetic) * kStepBytes);
        sums[row] += ops.narrow(dense ? static_cast<const float*>(part.data) : piece, part.columns,
                                arithmetic, coded ? 1 : scale, coded ? shift : zero_point, to);
      }
    }
  });
  return {rows, a.rows, stride, zero_point + shift, sums};
}

}  // namespace backplane::cpu
