#include "matmul/gemm.hpp"

#include <algorithm>

#include "matmul/blocks.hpp"

namespace backplane::cpu {
namespace {

/// A block of A has at most this many tiles, so that it and its sums stay in the L2 cache.
constexpr size_t kBlockTiles = 36;
/// Steps of a panel that all the tiles of a block pass over before the next ones.
constexpr size_t kSliceSteps = 384;
/// The same for a panel that is first expanded into the L1 cache.
constexpr size_t kBandSteps = 96;
/// Steps of a tile that are worth waking a thread for.
constexpr size_t kStepsWorthAThread = 512;
/// How far ahead a lone tile fetches, in bytes. It reads as fast as memory delivers.
constexpr size_t kLead = 8192;
constexpr size_t kCacheLine = 64;

/// Numbers the tiles of a product by block of rows, then panel, then row, and computes a range of
/// them. Equal ranges are equal work whatever the shape, and each thread reads its own weights.
class Sweep {
 public:
  Sweep(const Machine& machine, const Rows& a, std::span<const Product> products)
      : kernels_(tile_kernels(machine)),
        ops_(block_ops(machine)),
        finish_(finish_of(machine)),
        a_(a),
        products_(products),
        steps_(products[0].b->steps()),
        tiles_(ceil_div(a.count, kTileRows)),
        blocks_(ceil_div(tiles_, kBlockTiles)) {
    for (const Product& product : products) panels_ += ceil_div(product.b->columns, kernels_.panel);
  }

  size_t size() const { return tiles_ * panels_; }
  size_t grain() const { return ceil_div(kStepsWorthAThread, steps_); }

  void run(size_t begin, size_t end) const {
    if (begin == end) return;
    for (size_t block = begin / panels_ * blocks_ / tiles_; begin < end; ++block) {
      const size_t first = tiles_ * block / blocks_;
      const size_t height = (tiles_ * (block + 1) / blocks_) - first;
      const size_t start = first * panels_;
      while (begin < std::min(end, start + (height * panels_))) {
        const size_t panel = (begin - start) / height;
        const size_t tile = (begin - start) % height;
        const size_t count = std::min(height - tile, end - begin);
        begin += count;
        const Place next = begin < end ? locate((panel + 1) % panels_) : Place{};
        run_panel(locate(panel), next, first + tile, first + tile + count);
      }
    }
  }

 private:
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

  Place locate(size_t panel) const {
    for (const Product& product : products_) {
      const size_t count = ceil_div(product.b->columns, kernels_.panel);
      if (panel < count) return {&product, panel};
      panel -= count;
    }
    return {};
  }

  Slice slice_at(Place place, size_t step) const {
    if (place.product == nullptr) return {};
    const Panels& b = *place.product->b;
    const size_t steps = std::min(steps_ - step, b.expands() ? kBandSteps : kSliceSteps);
    const size_t step_bytes = packed_bytes(b.expands() ? b.format : Format::f32, 1, kernels_.panel);
    return {b.memory.get() + (place.panel * b.panel_bytes) + (step * step_bytes), steps,
            steps * step_bytes};
  }

  /// Weights come from far memory, so while the tiles pass over one slice they fetch the next.
  void run_panel(Place place, Place next, size_t first, size_t last) const {
    alignas(kCacheLine) float sums[kBlockTiles * kTileRows * kMaxPanel];
    alignas(kCacheLine) float band[kBandSteps * kMaxPanel];
    const Panels& b = *place.product->b;
    const Finish finish = place.product->epilogue.finish ? place.product->epilogue.finish : finish_;
    const size_t width = kernels_.panel;
    Patch patch{0, place.panel * width, 0, std::min(width, b.columns - (place.panel * width))};
    for (size_t step = 0; step < steps_;) {
      const Slice slice = slice_at(place, step);
      const bool finishes = step + slice.steps == steps_;
      Slice upcoming = finishes ? slice_at(next, 0) : slice_at(place, step + slice.steps);
      if (last - first == 1 && !b.expands())
        upcoming = {slice.data + kLead, slice.steps, slice.bytes};
      if (b.expands()) ops_.expand(b, place.panel, step, slice.steps, band);
      Tile tile;
      tile.a_stride = a_.stride;
      tile.b = b.expands() ? static_cast<const void*>(band) : slice.data;
      tile.steps = slice.steps;
      tile.sums_stride = width;
      tile.accumulate = step != 0;
      tile.upcoming_step =
          std::min(width * kStepBytes, ceil_div(upcoming.bytes, slice.steps * (last - first)));
      size_t row = first_row(first);
      for (size_t index = 0; index < last - first; ++index, row += patch.rows) {
        patch.row = row;
        patch.rows = first_row(first + index + 1) - row;
        float* own = sums + (slice.steps == steps_ ? 0 : index * kTileRows * width);
        tile.a = static_cast<const std::byte*>(a_.data) + (row * a_.stride) + (step * kStepBytes);
        tile.sums = own;
        tile.upcoming = upcoming.data + (index * slice.steps * tile.upcoming_step);
        if (finishes) fetch_result(place.product->epilogue, patch);
        kernels_.get(b.arithmetic(), patch.rows, patch.columns)(tile);
        if (finishes) finish(a_, *place.product, patch, own);
      }
      step += slice.steps;
    }
  }

  /// Rows are shared out evenly, since a tile of one or two rows would leave the multipliers idle.
  size_t first_row(size_t tile) const { return tile * a_.count / tiles_; }

  static void fetch_result(const Epilogue& epilogue, const Patch& patch) {
    const auto fetch = [&](const void* matrix, DType dtype) {
      const size_t size = dtype == DType::f32 ? sizeof(float) : bp::bits(dtype) / 8;
      const auto* at = static_cast<const char*>(matrix) +
                       (((patch.row * epilogue.stride) + patch.column) * size);
      for (size_t row = 0; row < patch.rows; ++row, at += epilogue.stride * size) {
        for (size_t i = 0; i < patch.columns * size; i += kCacheLine) __builtin_prefetch(at + i);
      }
    };
    fetch(epilogue.y, epilogue.dtype);
    if (epilogue.residual != nullptr && epilogue.residual != epilogue.y) {
      fetch(epilogue.residual, epilogue.residual_dtype);
    }
  }

  const TileKernels& kernels_;
  const BlockOps& ops_;
  Finish finish_;
  const Rows& a_;
  std::span<const Product> products_;
  size_t steps_;
  size_t tiles_;
  size_t blocks_;
  size_t panels_ = 0;
};

size_t converted_stride(const Matrix& a, Arithmetic arithmetic) {
  return round_up(ceil_div(a.columns, elements_per_step(arithmetic)) * kStepBytes, kCacheLine);
}

}  // namespace

void multiply(const Machine& machine, const Rows& a, std::span<const Product> products) {
  const Sweep sweep(machine, a, products);
  machine.parallel_ranges(sweep.size(), sweep.grain(),
                          [&](size_t begin, size_t end, size_t) { sweep.run(begin, end); });
}

void multiply_here(const Machine& machine, const Rows& a, std::span<const Product> products) {
  const Sweep sweep(machine, a, products);
  sweep.run(0, sweep.size());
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
