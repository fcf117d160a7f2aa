#include "matmul/panels.hpp"

#include <algorithm>

#include "matmul/blocks.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kBandRows = 32;

/// Cuts a matrix into bands of kBandRows by one panel, and calls `body(panel, row, rows, band)`
/// with each as f32, padded with zeros. A panel stays with one thread. The source is read along
/// its memory, since it is often a file that is not yet mapped.
void for_each_band(const Machine& machine, const Matrix& source,
                   const std::function<void(size_t, size_t, size_t, float*)>& body) {
  const size_t width = tile_kernels(machine).panel;
  const size_t bands = ceil_div(source.rows, kBandRows);
  const size_t panels = ceil_div(source.columns, width);
  const bool by_rows = source.column_stride == 1;
  machine.parallel_ranges(
      panels, grain_for(source.rows * width), [&](size_t begin, size_t end, size_t) {
        alignas(64) float band[kBandRows * kMaxPanel];
        for (size_t i = 0; i < (end - begin) * bands; ++i) {
          const size_t panel = begin + (by_rows ? i % (end - begin) : i / bands);
          const size_t row = (by_rows ? i / (end - begin) : i % bands) * kBandRows;
          const size_t rows = std::min(kBandRows, source.rows - row);
          const size_t columns = std::min(width, source.columns - (panel * width));
          if (rows < kBandRows || columns < width) std::fill_n(band, kBandRows * width, 0.0F);
          block_ops(machine).gather(source.block(row, panel * width, rows, columns), band, width);
          body(panel, row, rows, band);
        }
      });
}

/// Sets the sizes, and returns the bytes of all the panels.
size_t lay_out(const Machine& machine, Panels& panels, Format format, size_t depth,
               size_t columns) {
  const size_t width = tile_kernels(machine).panel;
  panels.format = format;
  panels.depth = depth;
  panels.columns = columns;
  panels.panel_bytes = round_up(packed_bytes(format, round_up(depth, 4), width), 64);
  return panels.panel_bytes * ceil_div(columns, width);
}

std::string key_of(Format format, const std::string& key) {
  return key.empty() ? key : "panels " + std::to_string(static_cast<int>(format)) + " " + key;
}

/// Adds `shift` to each value of a band, and stores it in its place.
void store_band(const Machine& machine, const Panels& panels, Format format, std::byte* memory,
                size_t panel, size_t row, size_t rows, const float* band, int32_t shift = 0) {
  const size_t offset = packed_bytes(format, row, tile_kernels(machine).panel);
  block_ops(machine).pack(band, rows, format, shift,
                          memory + (panel * panels.panel_bytes) + offset);
}

struct Integers {
  Panels panels;
  std::vector<Runs> runs;
};

std::vector<Runs> runs_of(const Machine& machine, const Panels& panels, bool small) {
  std::vector<Runs> runs(ceil_div(panels.columns, tile_kernels(machine).panel));
  machine.parallel_ranges(
      runs.size(), grain_for(panels.panel_bytes), [&](size_t begin, size_t end, size_t) {
        for (size_t panel = begin; panel < end; ++panel) {
          auto* steps =
              reinterpret_cast<PairStep*>(panels.memory.get() + (panel * panels.panel_bytes));
          const std::span all(steps, panels.steps());
          runs[panel] = small ? limit_runs(all) : cut_into_runs(all);
        }
      });
  return runs;
}

Integers integers_as(const Machine& machine, const Matrix& b,
                     const std::vector<int32_t>& zero_points, Format format, bool small) {
  const size_t width = tile_kernels(machine).panel;
  const size_t padded = round_up(b.columns, width);
  const bool as_unsigned = format == Format::int8_quads && !kDotsMixSigns;
  const int32_t shift = (b.dtype == DType::u8 ? -128 : 0) + (as_unsigned ? 128 : 0);
  Panels panels;
  const size_t bytes = lay_out(machine, panels, format, b.rows, b.columns);
  panels.memory = machine.weights().allocate(bytes + (2 * padded * sizeof(int32_t)));
  std::byte* const memory = panels.memory.get();
  // Unsigned, so that sums wrap as the products do.
  auto* sums = reinterpret_cast<uint32_t*>(memory + bytes);
  for (size_t column = 0; column < b.columns; ++column) {
    sums[column] = static_cast<uint32_t>(-zero_points[column]) * static_cast<uint32_t>(b.rows);
    sums[padded + column] = zero_points[column] + shift;
  }
  for_each_band(machine, b, [&](size_t panel, size_t row, size_t rows, float* band) {
    // What fills the last step up must be zero once it is shifted.
    std::fill(band + (rows * width), band + (round_up(rows, 4) * width),
              static_cast<float>(-shift));
    store_band(machine, panels, format, memory, panel, row, rows, band, shift);
    block_ops(machine).add_column_sums(band, rows, sums + (panel * width));
  });
  panels.column_sums = reinterpret_cast<const int32_t*>(sums);
  if (std::any_of(zero_points.begin(), zero_points.end(), [&](int32_t z) { return z != -shift; })) {
    panels.zero_points = panels.column_sums + padded;
  }
  return {panels,
          format == Format::int8_runs ? runs_of(machine, panels, small) : std::vector<Runs>()};
}

/// Weights that fill their range spill too often.
bool slower_than_int16(const Integers& packed) {
  const size_t steps = packed.panels.steps();
  size_t cycles = 0;
  for (const Runs& runs : packed.runs) cycles += runs.cycles(steps);
  return cycles > packed.runs.size() * steps * kCyclesOfTwoInt16Steps;
}

}  // namespace

Panels Panels::some(size_t first, size_t last, size_t width) const {
  Panels part;
  part.format = format;
  part.depth = depth;
  part.columns = std::min(columns, last * width) - (first * width);
  part.memory = WeightBuffer(WeightBuffer(), memory.get() + (first * panel_bytes));
  part.panel_bytes = panel_bytes;
  if (column_sums != nullptr) part.column_sums = column_sums + (first * width);
  if (zero_points != nullptr) part.zero_points = zero_points + (first * width);
  if (runs != nullptr) part.runs = runs + first;
  return part;
}

Panels Panels::within_panel(size_t first, size_t count, size_t width) const {
  Panels part = some(first / width, (first / width) + 1, width);
  part.columns = count;
  part.memory = WeightBuffer(memory, part.memory.get() + (first % width * kStepBytes));
  if (column_sums != nullptr) part.column_sums = column_sums + first;
  return part;
}

Panels pack_floats(const Machine& machine, const Matrix& b, Format format, const std::string& key) {
  Panels panels;
  const size_t bytes = lay_out(machine, panels, format, b.rows, b.columns);
  panels.memory = machine.weights().share(key_of(format, key), bytes, [&](std::byte* memory) {
    for_each_band(machine, b, [&](size_t panel, size_t row, size_t rows, const float* band) {
      store_band(machine, panels, format, memory, panel, row, rows, band);
    });
  });
  return panels;
}

Panels pack_integers(const Machine& machine, const Matrix& b,
                     const std::vector<int32_t>& zero_points, const std::string& key,
                     const Panels* sibling, bool small) {
  Format format =
      machine.instructions().vectors == VectorSet::avx2 ? Format::int8_runs : Format::int16_pairs;
  if (machine.instructions().byte_dots) format = Format::int8_quads;
  if (sibling != nullptr) format = sibling->format;
  const std::string own_key = key_of(format, key) + (small                ? " small"
                                                     : sibling != nullptr ? " alike"
                                                                          : "");
  const auto packed = machine.weights().share<Integers>(own_key, [&] {
    Integers made = integers_as(machine, b, zero_points, format, small);
    if (small || sibling != nullptr || !slower_than_int16(made)) return made;
    made = {};
    return integers_as(machine, b, zero_points, Format::int16_pairs, false);
  });
  Panels panels = packed->panels;
  panels.memory = WeightBuffer(packed, panels.memory.get());
  if (!packed->runs.empty()) panels.runs = packed->runs.data();
  return panels;
}

Panels pack_quantized(const Machine& machine, const QuantizedMatrix& b, const std::string& key) {
  const Format format = b.nibbles ? Format::nibbles : Format::bytes;
  const size_t width = tile_kernels(machine).panel;
  const size_t columns = b.codes.columns;
  const size_t groups = ceil_div(b.depth, b.group);
  const int32_t shift = b.codes.dtype == DType::i8 ? 128 : 0;
  Panels panels;
  const size_t bytes = lay_out(machine, panels, format, b.depth, columns);
  const size_t total = bytes + (2 * groups * round_up(columns, width) * sizeof(float));
  panels.memory = machine.weights().share(key_of(format, key), total, [&](std::byte* memory) {
    for_each_band(machine, b.codes, [&](size_t panel, size_t row, size_t rows, const float* band) {
      store_band(machine, panels, Format::bytes, memory, panel, row, rows, band, shift);
    });
    auto* factors = reinterpret_cast<float*>(memory + bytes);
    for (size_t column = 0; column < columns; column += width, factors += 2 * groups * width) {
      const size_t count = std::min(width, columns - column);
      const auto gather = block_ops(machine).gather;
      gather(b.scales.block(0, column, groups, count), factors, 2 * width);
      gather(b.zero_points.block(0, column, groups, count), factors + width, 2 * width);
      for (float* row = factors; row != factors + (2 * groups * width); row += 2 * width) {
        for (size_t i = 0; i < count; ++i) row[width + i] += static_cast<float>(shift);
      }
    }
  });
  panels.group = b.group;
  panels.factors = reinterpret_cast<const float*>(panels.memory.get() + bytes);
  return panels;
}

}  // namespace backplane::cpu
