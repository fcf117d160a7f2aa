#include "matmul/block_weights.hpp"

#include <hwy/base.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "matmul/tile.hpp"

namespace backplane::cpu {
namespace {

using BF16 = hwy::bfloat16_t;
using F16 = hwy::float16_t;

/// From eight 4-bit codes in order to the form of a packed word, for two words at once.
uint64_t interleave_halves(uint64_t words) {
  uint64_t swapped = (words ^ (words >> 8U)) & 0x0000'ff00'0000'ff00U;
  words ^= swapped ^ (swapped << 8U);
  swapped = (words ^ (words >> 4U)) & 0x00f0'00f0'00f0'00f0U;
  return words ^ swapped ^ (swapped << 4U);
}

/// Scales that come from a 16-bit checkpoint often still fit its dtype.
DType narrowest_exact(std::span<const float> scales) {
  const auto fits_bf16 = [](float x) { return (std::bit_cast<uint32_t>(x) & 0xffffU) == 0; };
  const auto fits_f16 = [](float x) { return hwy::F32FromF16(hwy::F16FromF32(x)) == x; };
  if (std::ranges::all_of(scales, fits_bf16)) return DType::bf16;
  return std::ranges::all_of(scales, fits_f16) ? DType::f16 : DType::f32;
}

void put(std::byte* to, DType dtype, size_t index, float value) {
  if (dtype == DType::f32) reinterpret_cast<float*>(to)[index] = value;
  if (dtype == DType::f16) reinterpret_cast<F16*>(to)[index] = hwy::F16FromF32(value);
  if (dtype == DType::bf16) {
    reinterpret_cast<uint16_t*>(to)[index] = std::bit_cast<uint32_t>(value) >> 16U;
  }
}

float get(const std::byte* from, DType dtype, size_t index) {
  if (dtype == DType::f32) return reinterpret_cast<const float*>(from)[index];
  return dtype == DType::f16 ? hwy::F32FromF16(reinterpret_cast<const F16*>(from)[index])
                             : hwy::F32FromBF16(reinterpret_cast<const BF16*>(from)[index]);
}

/// The elements of a BlockSource. Each column's are together.
struct Stored {
  const uint8_t* codes;
  const float* scales;
  const uint8_t* zero_points;
};

void pack_column(const Stored& stored, size_t column, const BlockWeights& b) {
  const size_t blocks = b.blocks();
  const size_t words = b.block * b.bits / 32;
  const size_t lane = column % b.panel;
  const size_t record_bytes = b.record_bytes();
  const size_t scales_offset = b.scales_offset();
  const uint8_t* from = stored.codes + (column * blocks * words * 4);
  std::byte* record = b.record(column / b.panel, 0);
  for (size_t block = 0; block < blocks; ++block, record += record_bytes) {
    uint32_t* to = reinterpret_cast<uint32_t*>(record) + lane;
    for (size_t word = 0; word < words; word += 2, from += sizeof(uint64_t)) {
      uint64_t pair = 0;
      std::memcpy(&pair, from, sizeof pair);
      if (b.bits == 4) pair = interleave_halves(pair);
      to[word * b.panel] = static_cast<uint32_t>(pair);
      to[(word + 1) * b.panel] = pair >> 32U;
    }
    put(record + scales_offset, b.scale_dtype, lane, stored.scales[(column * blocks) + block]);
    if (!b.has_zeros) continue;
    unsigned zero = 1U << (b.bits - 1);
    if (stored.zero_points != nullptr) {
      const size_t bit = (column * round_up(blocks * b.bits, 8)) + (block * b.bits);
      zero = (stored.zero_points[bit / 8] >> (bit % 8)) & ((1U << b.bits) - 1);
    }
    put(record + b.zeros_offset(), DType::bf16, lane, static_cast<float>(zero) / kUsualZero);
  }
}

BlockWeights pack(const bp::Call& call, const BlockSource& source) {
  const auto read = [&](bp::Value constant) {
    const void* bytes = constant ? call.constant(constant) : nullptr;
    if (constant && bytes == nullptr) bp::refuse("a weight is not known when the program is made");
    return bytes;
  };
  const Machine& machine = machine_of(call);
  const Stored stored{static_cast<const uint8_t*>(read(source.codes)),
                      static_cast<const float*>(read(source.scales)),
                      static_cast<const uint8_t*>(read(source.zero_points))};
  BlockWeights b{source.depth,
                 source.columns,
                 source.block,
                 source.bits,
                 tile_kernels(machine).panel,
                 narrowest_exact({stored.scales, source.scales.size()}),
                 source.bits != 4 || source.zero_points,
                 nullptr};
  const size_t panels = b.panels();
  b.memory = machine.weights().allocate(panels * b.blocks() * b.record_bytes());
  machine.parallel_ranges(panels, grain_for(b.depth), [&](size_t begin, size_t end, size_t) {
    for (size_t column = begin * b.panel; column < std::min(end * b.panel, b.columns); ++column) {
      pack_column(stored, column, b);
    }
  });
  return b;
}

}  // namespace

void BlockWeights::dequantize(size_t column, float* to) const {
  const size_t lane = column % panel;
  for (size_t index = 0; index < blocks(); ++index) {
    const std::byte* from = record(column / panel, index);
    const float scale = get(from + scales_offset(), scale_dtype, lane);
    const float zero = kUsualZero * (has_zeros ? get(from + zeros_offset(), DType::bf16, lane) : 1);
    const uint32_t* words = reinterpret_cast<const uint32_t*>(from) + lane;
    for (size_t k = 0; k < std::min(block, depth - (index * block)); ++k) {
      const uint32_t byte = (words[k * bits / 32 * panel] >> (k % 4 * 8)) & 0xffU;
      const uint32_t code = bits == 8 ? byte : (byte >> (k & 4U)) & 0xfU;
      *to++ = (static_cast<float>(code) - zero) * scale;
    }
  }
}

bool BlockSource::can_pack() const {
  const auto is = [](bp::Value value, DType dtype) {
    return value.is_constant() && value.dtype() == dtype;
  };
  return (bits == 4 || bits == 8) && std::has_single_bit(block) && block >= kChunkDepth &&
         block <= kLargestBlock && is(codes, DType::u8) && is(scales, DType::f32) &&
         (!zero_points || is(zero_points, DType::u8));
}

BlockWeights pack_block_weights(const bp::Call& call, const BlockSource& source) {
  std::string key = "block weights";
  for (const size_t number : {source.depth, source.columns, source.block, source.bits}) {
    key += " " + std::to_string(number);
  }
  for (const bp::Value value : {source.codes, source.scales, source.zero_points}) {
    key += " " + std::to_string(value ? value.raw().constant_id : 0);
  }
  const auto shared =
      machine_of(call).weights().share<BlockWeights>(key, [&] { return pack(call, source); });
  BlockWeights b = *shared;
  b.memory = WeightBuffer(shared, b.memory.get());
  return b;
}

}  // namespace backplane::cpu
