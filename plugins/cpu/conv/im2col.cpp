// Convolution as im2col and GEMM. A: a row of [tap][channel of a group] for each place, padded with
// zeros to a whole step. B: the weights in that order, as panels for each group. Scratch memory has
// the recoded image if one is needed, then for each thread a block of rows, their Squares and
// their sums.
#include <numeric>

#include "base/copy.hpp"
#include "conv/implicit_gemm.hpp"

namespace backplane::cpu {
namespace {

/// Gathered rows should stay in the L2 cache, yet be enough to pay for a pass over the weights.
constexpr size_t kBlockBytes = size_t{192} << 10;
constexpr size_t kFewestBlockRows = 9 * kTileRows;
constexpr size_t kMostBlockRows = 36 * kTileRows;

int32_t sum_of_row(const std::byte* row, size_t count, size_t width) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(row);
  // The high byte of a 16-bit code is zero.
  return static_cast<int32_t>(std::accumulate(bytes, bytes + (count * width), uint32_t{0}));
}

}  // namespace

/// How the work is shared out, and where its scratch memory lies.
struct Im2col::Partition {
  bool gathers = false;  ///< Otherwise the image is already a matrix.
  size_t row_parts = 1;
  size_t column_parts = 1;
  size_t block_rows = 0;  ///< 0 if the GEMM takes the whole image, and shares it out itself.
  size_t stride = 0;      ///< Of a gathered row, in bytes.
  size_t squares = 0;     ///< Of a block.
  size_t part_bytes = 0;
};

Im2col::Im2col(const Machine& machine, const Filter& filter) : machine_(machine), filter_(filter) {
  Matrix weights = filter.weights;
  const auto taps = static_cast<int64_t>(filter.taps);
  const auto depth = static_cast<int64_t>(weights.columns);
  WeightBuffer by_tap;
  if (taps > 1) {
    const size_t width = width_of(weights.dtype);
    const size_t bytes = weights.rows * depth * width;
    by_tap = filter.key.empty() ? machine.weights().share({}, bytes, [](std::byte*) {})
                                : machine.weights().allocate(bytes);
    StridedCopy({{static_cast<int64_t>(weights.rows), taps, depth / taps}, {depth, 1, taps}}, width)
        .run(machine, weights.data, by_tap.get());
    weights.data = by_tap.get();
  }
  const auto pack = [&](size_t first, size_t count, const std::string& form) {
    const Matrix b = weights.block(first, 0, count, depth).transposed();
    const std::string key = filter.key_with(form);
    if (filter.zero_points.empty()) {
      const Format format = filter.x_dtype == DType::bf16 ? Format::bf16_pairs : Format::f32;
      return pack_floats(machine, b, format, key);
    }
    const int32_t* zero_points = filter.zero_points.data() + first;
    return pack_integers(machine, b, {zero_points, zero_points + count}, key,
                         first == 0 ? nullptr : panels_.data(), filter.small_codes);
  };
  const size_t outputs = weights.rows / filter.groups;
  const TileKernels& tiles = tile_kernels(machine);
  // Narrow groups lie side by side, so that no part of a panel is empty.
  const bool share_panels = outputs % tiles.lanes == 0 && tiles.panel % outputs == 0 &&
                            ImplicitGemm::takes_groups(machine, filter);
  const Panels all = share_panels ? pack(0, weights.rows, "all") : Panels();
  for (size_t first = 0; first < weights.rows; first += outputs) {
    panels_.push_back(share_panels ? all.within_panel(first, outputs, tiles.panel)
                                   : pack(first, outputs, std::to_string(first)));
  }
  width_ = kStepBytes / elements_per_step(panels_[0].arithmetic());
  recodes_ = filter.x_dtype == DType::i8 || width_ != width_of(filter.x_dtype);
}

Im2col::Partition Im2col::partition(const Window& window) const {
  const Panels& b = panels_[0];
  Partition split;
  split.gathers = !std::ranges::all_of(window.axes, &WindowAxis::is_pointwise) ||
                  panels_.size() > 1 || b.depth * width_ % kStepBytes != 0 ||
                  b.zero_points != nullptr;
  if (!split.gathers && !b.limited()) return split;

  // Threads share out whichever is larger, the rows or the weights, and each reads all the other.
  const size_t rows = window.places();
  const size_t worth = rows * b.depth / ceil_div(kProductsWorthAThread, filter_.bias.size());
  const size_t parts = std::clamp<size_t>(worth, 1, machine_.workers());
  const size_t panels = ceil_div(b.columns, tile_kernels(machine_).panel);
  while (rows / (parts / split.column_parts) * 2 < b.columns / split.column_parts) {
    size_t next = split.column_parts + 1;
    while (next <= parts && (parts % next != 0 || panels % next != 0)) ++next;
    if (next > parts) break;
    split.column_parts = next;
  }
  split.row_parts = parts / split.column_parts;
  split.stride = round_up(b.depth * width_, kCacheLine);
  const size_t share = std::max<size_t>(1, ceil_div(rows, split.row_parts));
  const size_t most = std::clamp(kBlockBytes / split.stride, kFewestBlockRows, kMostBlockRows);
  split.block_rows = round_up(ceil_div(share, ceil_div(share, most)), kTileRows);
  if (!split.gathers) split.stride = 0;
  if (b.limited()) split.squares = squares_count(split.block_rows, b.steps());
  split.part_bytes = round_up(
      (split.block_rows * (split.stride + sizeof(int32_t))) + (split.squares * sizeof(Squares)),
      kCacheLine);
  return split;
}

size_t Im2col::recoded_bytes(const Window& window) const {
  return recodes_ ? round_up(window.pixels() * window.channels * width_, kCacheLine) : 0;
}

size_t Im2col::scratch_bytes(const Window& window) const {
  if (ImplicitGemm::pays(machine_, filter_, window)) {
    return recoded_bytes(window) +
           ImplicitGemm(machine_, filter_, panels_, window, {}).scratch_bytes();
  }
  const Partition chosen = partition(window);
  return recoded_bytes(window) + (chosen.row_parts * chosen.column_parts * chosen.part_bytes);
}

Product Im2col::product(const Operands& operands, const Panels& panels, size_t place,
                        size_t column) const {
  Epilogue epilogue;
  epilogue.stride = filter_.bias.size();
  const size_t corner = (place * epilogue.stride) + column;
  epilogue.y = static_cast<char*>(operands.y) + (corner * width_of(filter_.y_dtype));
  epilogue.dtype = filter_.y_dtype;
  epilogue.bias = filter_.bias.data() + column;
  if (!filter_.scales.empty()) epilogue.scales = filter_.scales.data() + column;
  if (operands.residual != nullptr) {
    epilogue.residual =
        static_cast<const char*>(operands.residual) + (corner * width_of(filter_.residual_dtype));
    epilogue.residual_dtype = filter_.residual_dtype;
  }
  epilogue.activation = filter_.activation;
  if (width_of(filter_.y_dtype) == 1) {
    epilogue.finish = conv_loops(machine_).requantize;
    epilogue.context = &filter_.requantization;
  }
  return {&panels, epilogue};
}

void Im2col::run_part(const Window& window, const Operands& operands, const Partition& split,
                      size_t part, std::byte* rows) const {
  const size_t width = tile_kernels(machine_).panel;
  const size_t columns = panels_[0].columns;
  const size_t depth = panels_[0].depth;
  const size_t share = ceil_div(columns, width) / split.column_parts;
  const size_t panel = part % split.column_parts * share;
  const size_t band = part / split.column_parts;
  const size_t end = window.places() * (band + 1) / split.row_parts;
  auto* squares = reinterpret_cast<Squares*>(rows + (split.block_rows * split.stride));
  auto* sums = reinterpret_cast<int32_t*>(squares + split.squares);
  for (size_t row = 0; depth * width_ % kStepBytes != 0 && row < split.block_rows; ++row) {
    std::memset(rows + (row * split.stride) + (depth * width_ / kStepBytes * kStepBytes), 0,
                kStepBytes);
  }
  const Gatherer gatherer(window, operands.x, panels_.size(), width_, operands.zero_point);
  for (size_t place = window.places() * band / split.row_parts; place < end;) {
    const size_t count = std::min(split.block_rows, end - place);
    for (size_t group = 0; group < panels_.size(); ++group) {
      Rows a{rows, count, split.stride, operands.zero_point, sums};
      if (split.gathers) {
        gatherer.gather(group, place, count, rows, split.stride);
      } else {
        a.stride = depth * width_;
        a.data = static_cast<const std::byte*>(operands.x) + (place * a.stride);
      }
      const Panels b = panels_[group].some(panel, panel + share, width);
      for (size_t row = 0; b.zero_points != nullptr && row < count; ++row) {
        sums[row] = sum_of_row(rows + (row * split.stride), depth, width_);
      }
      if (b.limited()) measure_rows(machine_, a, b.steps(), squares);
      const Product own = product(operands, b, place, (group * columns) + (panel * width));
      multiply_here(machine_, a, {&own, 1});
    }
    place += count;
  }
}

void Im2col::run(const Window& window, const Operands& operands) const {
  Operands ready = operands;
  if (recodes_) {
    const auto recode = [&](size_t begin, size_t end, size_t) {
      conv_loops(machine_).recode(static_cast<const char*>(operands.x) + begin, filter_.x_dtype,
                                  operands.scratch + (begin * width_), width_, end - begin);
    };
    machine_.parallel_ranges(window.pixels() * window.channels, grain_for_bytes(1) * 8, recode);
    ready.x = operands.scratch;
    ready.zero_point += filter_.x_dtype == DType::i8 ? 128 : 0;
    ready.scratch += recoded_bytes(window);
  }
  if (ImplicitGemm::pays(machine_, filter_, window)) {
    return ImplicitGemm(machine_, filter_, panels_, window, ready).run();
  }
  const Partition chosen = partition(window);
  if (chosen.block_rows == 0) {
    const Product whole = product(ready, panels_[0], 0, 0);
    const Rows rows{ready.x, window.places(), window.channels * width_, ready.zero_point};
    return multiply(machine_, rows, {&whole, 1});
  }
  machine_.host().parallel_for(chosen.row_parts * chosen.column_parts, [&](size_t part, size_t) {
    run_part(window, ready, chosen, part, ready.scratch + (part * chosen.part_bytes));
  });
}

void Im2col::run_pixels(const Operands& operands, size_t count) const {
  if (ImplicitGemm::is_light(machine_, filter_))
    return ImplicitGemm::run_pixels(machine_, filter_, panels_[0], operands, count);
  const Product whole = product(operands, panels_[0], 0, 0);
  multiply_here(machine_, {operands.x, count, panels_[0].depth * width_}, {&whole, 1});
}

}  // namespace backplane::cpu
