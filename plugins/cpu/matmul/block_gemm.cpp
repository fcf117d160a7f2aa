// The rows are rounded first. The work is then a list of (band of rows, panel) pairs, with the
// panels of all the products side by side, so that a thread keeps one band in its L2 cache while
// the weights stream past.
#include "matmul/block_gemm.hpp"

#include "base/shares.hpp"
#include "matmul/block_loops.hpp"
#include "matmul/blocks.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kMostBandRows = 16 * kTileRows;
constexpr size_t kBandBytes = size_t{256} << 10U;
/// Threads claim weights in pieces of about this size, or a panel at a time for a prompt.
constexpr size_t kPieceBytes = size_t{16} << 10U;

size_t chunks_of(const BlockWeights& b) { return b.blocks() * (b.block / kChunkDepth); }
size_t panels_of(const BlockWeights& b) { return ceil_div(b.columns, b.panel); }

void quantize_tiles(const Machine& machine, const float* x, size_t rows, const BlockWeights& b,
                    Chunk* to) {
  const BlockLoops& loops = block_loops(machine);
  const size_t chunks = chunks_of(b);
  const auto quantize = [&](size_t begin, size_t end, size_t) {
    // A tile takes rows in pairs, so an odd one out is there twice.
    for (size_t row = begin * kTileRows; row < std::min(end * kTileRows, round_up(rows, 2));
         ++row) {
      Chunk* first = to + (row / kTileRows * kTileRows * chunks) + (row % kTileRows);
      loops.quantize(x + (std::min(row, rows - 1) * b.depth), b, first, kTileRows);
    }
  };
  machine.parallel_ranges(ceil_div(rows, kTileRows), grain_for(kTileRows * b.depth), quantize);
}

}  // namespace

size_t block_scratch_bytes(size_t rows, const BlockWeights& b) {
  return round_up(rows, kTileRows) * chunks_of(b) * sizeof(Chunk);
}

void multiply_blocks(const Machine& machine, const float* x, size_t rows,
                     std::span<const BlockProduct> products, void* scratch) {
  const BlockLoops& loops = block_loops(machine);
  const Finish finish = finish_of(machine);
  const BlockWeights& first = *products[0].b;
  const size_t chunks = chunks_of(first);
  auto* const a = static_cast<Chunk*>(scratch);
  rows == 1 ? loops.quantize(x, first, a, 1) : quantize_tiles(machine, x, rows, first, a);

  const size_t most_rows =
      std::clamp(kBandBytes / (chunks * sizeof(Chunk)), kTileRows, kMostBandRows);
  const size_t band = round_up(ceil_div(rows, ceil_div(rows, most_rows)), kTileRows);
  size_t panels = 0;
  for (const BlockProduct& product : products) panels += panels_of(*product.b);
  const size_t in_a_piece = ceil_div(kPieceBytes, rows * first.blocks() * first.record_bytes());
  const auto cut = [&](size_t begin, size_t limit) { return std::min(begin + in_a_piece, limit); };
  static const Panels kPlainSums;
  const auto multiply = [&](const Piece& piece, size_t) {
    alignas(kCacheLine) float sums[kMostBandRows * kMaxPanel];
    for (size_t item = piece.begin; item < piece.end; ++item) {
      const BlockProduct* product = products.data();
      size_t panel = item % panels;
      for (; panel >= panels_of(*product->b); ++product) panel -= panels_of(*product->b);
      const BlockWeights& b = *product->b;
      const size_t row = item / panels * band;
      const Patch patch{row, panel * b.panel, std::min(band, rows - row),
                        std::min(b.panel, b.columns - (panel * b.panel))};
      if (rows == 1) {
        loops.multiply_token(a, b, panel, sums);
      } else {
        loops.multiply_prompt(a + (row * chunks), round_up(patch.rows, 2), b, panel, sums);
      }
      finish({}, {&kPlainSums, product->epilogue}, patch, sums);
    }
  };
  parallel_pieces(machine, ceil_div(rows, band) * panels, in_a_piece, cut, multiply);
}

}  // namespace backplane::cpu
