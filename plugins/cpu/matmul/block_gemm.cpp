// The panels of all the products stand side by side, and threads share them out.
#include "matmul/block_gemm.hpp"

#include "base/shares.hpp"
#include "matmul/blocks.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kMostBandRows = 16 * kTileRows;
/// Of a band's chunks, so that they stay in the L2 cache.
constexpr size_t kBandBytes = size_t{256} << 10U;
/// Less than this much of the weights is not worth taking from another thread.
constexpr size_t kLeastPieceBytes = size_t{8} << 10U;

size_t token_bytes(const BlockWeights& b) {
  return round_up(b.chunks() * sizeof(Chunk), 2 * kCacheLine);
}

class Products {
 public:
  Products(const Machine& machine, std::span<const BlockProduct> products)
      : machine_(machine),
        loops_(block_loops(machine)),
        finish_(finish_of(machine)),
        products_(products) {
    for (const BlockProduct& product : products) panels_ += product.b->panels();
  }

  /// Each thread rounds the token for itself, while its first weights are on their way.
  void multiply_token(const BlockInput& input, std::byte* scratch) const {
    const BlockWeights& any = *products_[0].b;
    const size_t least = ceil_div(kLeastPieceBytes, any.blocks() * any.record_bytes());
    const size_t stride = token_bytes(any);
    const auto cut = [=](size_t begin, size_t limit) {
      return std::min(
          limit, begin + std::clamp((limit - begin) / 2, least, std::max(least, kMostBandRows)));
    };
    const auto start = [&, stride, scratch](size_t begin, size_t worker) {
      const auto [product, panel] = locate(begin);
      const std::byte* weights = product->b->record(panel, 0);
      for (size_t i = 0; i < kFetchAhead; i += kCacheLine) __builtin_prefetch(weights + i);
      loops_.quantize(input, 0, any, reinterpret_cast<Chunk*>(scratch + (worker * stride)), 1);
    };
    const auto multiply = [&, stride, scratch](const Piece& piece, size_t worker) {
      const auto* a = reinterpret_cast<Chunk*>(scratch + (worker * stride));
      alignas(kCacheLine) float sums[kMostBandRows * kMaxPanel];
      for (size_t item = piece.begin; item < piece.end;) {
        const auto [product, first] = locate(item);
        const size_t count =
            std::min({piece.end - item, product->b->panels() - first, kMostBandRows});
        fetch_results(*product, first, count);
        loops_.multiply_token(a, *product->b, first, count, sums);
        finish(*product, 0, 1, first, count, sums);
        item += count;
      }
    };
    parallel_pieces(machine_, panels_, 2 * least, cut, multiply, start);
  }

  /// The items are (band of rows, panel), so a thread keeps one band while the weights stream past.
  void multiply_prompt(const BlockInput& input, Chunk* a) const {
    const BlockWeights& any = *products_[0].b;
    const size_t rows = input.rows;
    const size_t chunks = any.chunks();
    const auto quantize = [&](size_t begin, size_t end, size_t) {
      // A tile takes rows in pairs, so an odd one out is there twice.
      for (size_t row = begin * kTileRows; row < std::min(end * kTileRows, round_up(rows, 2));
           ++row) {
        Chunk* first = a + (row / kTileRows * kTileRows * chunks) + (row % kTileRows);
        loops_.quantize(input, std::min(row, rows - 1), any, first, kTileRows);
      }
    };
    machine_.parallel_ranges(ceil_div(rows, kTileRows), grain_for(kTileRows * any.depth), quantize);

    const size_t most = std::clamp(kBandBytes / (chunks * sizeof(Chunk)), kTileRows, kMostBandRows);
    const size_t band = round_up(ceil_div(rows, ceil_div(rows, most)), kTileRows);
    const size_t least = ceil_div(4 * kLeastPieceBytes, rows * any.blocks() * any.record_bytes());
    const auto cut = [=](size_t begin, size_t limit) { return std::min(begin + least, limit); };
    const auto multiply = [&](const Piece& piece, size_t) {
      alignas(kCacheLine) float sums[kMostBandRows * kMaxPanel];
      for (size_t item = piece.begin; item < piece.end; ++item) {
        const auto [product, panel] = locate(item % panels_);
        const size_t row = item / panels_ * band;
        const size_t count = std::min(band, rows - row);
        loops_.multiply_prompt(a + (row * chunks), round_up(count, 2), *product->b, panel, sums);
        finish(*product, row, count, panel, 1, sums);
      }
    };
    parallel_pieces(machine_, ceil_div(rows, band) * panels_, least, cut, multiply);
  }

 private:
  std::pair<const BlockProduct*, size_t> locate(size_t panel) const {
    const BlockProduct* product = products_.data();
    for (; panel * product->b->panel >= product->b->columns; ++product)
      panel -= product->b->panels();
    return {product, panel};
  }

  /// Another core has probably used these lines last.
  static void fetch_results(const BlockProduct& product, size_t first, size_t count) {
    const Epilogue& epilogue = product.epilogue;
    const size_t width = product.b->panel * sizeof(float);
    for (size_t at = first * width; at < (first + count) * width; at += kCacheLine) {
      if (epilogue.dtype == DType::f32) __builtin_prefetch(static_cast<char*>(epilogue.y) + at, 1);
      if (epilogue.residual != nullptr)
        __builtin_prefetch(static_cast<const char*>(epilogue.residual) + at);
    }
  }

  /// `sums` is [panel][row][column].
  void finish(const BlockProduct& product, size_t row, size_t rows, size_t first, size_t count,
              float* sums) const {
    static const Panels kPlainSums;
    const Product plain{&kPlainSums, product.epilogue};
    const size_t width = product.b->panel;
    for (size_t column = first * width; column < (first + count) * width; column += width) {
      finish_({}, plain, {row, column, rows, std::min(width, product.b->columns - column)}, sums);
      sums += rows * width;
    }
  }

  const Machine& machine_;
  const BlockLoops& loops_;
  Finish finish_;
  std::span<const BlockProduct> products_;
  size_t panels_ = 0;
};

}  // namespace

size_t block_scratch_bytes(const Machine& machine, size_t rows, const BlockWeights& b) {
  return (rows == 1 ? machine.workers() : round_up(rows, kTileRows)) * token_bytes(b);
}

void multiply_blocks(const Machine& machine, const BlockInput& input,
                     std::span<const BlockProduct> products, void* scratch) {
  const Products all(machine, products);
  input.rows == 1 ? all.multiply_token(input, static_cast<std::byte*>(scratch))
                  : all.multiply_prompt(input, static_cast<Chunk*>(scratch));
}

}  // namespace backplane::cpu
