// Linear quantisation. A thread takes four adjacent elements, which are whole bytes of any codes.
#pragma once

#include "codes.cuh"

namespace bp_cuda {

/// Which scale and zero point element `i` has.
BP_DEVICE int64_t scale_index(const Scales& s, int64_t i) {
  if (s.length == 0) return 0;
  const int64_t line = i / s.inner;
  const int64_t outer = line / s.length;
  const int64_t along = line - (outer * s.length);
  if (s.block == 0) return along;
  return (((outer * s.blocks) + (along / s.block)) * s.inner) + (i - (line * s.inner));
}

struct ScaleAndZero {
  float scale;
  int32_t zero;
};

BP_DEVICE ScaleAndZero scale_of(const Scales& s, int64_t i) {
  const int64_t at = scale_index(s, i);
  return {load_real(s.scale, at), s.zero.data == nullptr ? 0 : load_code(s.zero, at)};
}

BP_DEVICE float restore(int32_t code, ScaleAndZero by) {
  return static_cast<float>(int64_t{code} - by.zero) * by.scale;
}

/// Calls `body(first, valid, whole)` for each four elements, in the terms of `load_quad`.
template <class Body>
BP_DEVICE void for_each_quad(int64_t count, bool aligned, const Body& body) {
  for_each((count + 3) / 4, [&](int64_t quad) {
    const auto valid = static_cast<int>(lesser<int64_t>(count - (4 * quad), 4));
    body(4 * quad, valid, aligned && valid == 4);
  });
}

/// Writes `valid` codes, which lie side by side in `packed`, from element `first` on.
BP_DEVICE void store_codes(void* to, int bits, int64_t first, int valid, bool whole,
                           uint64_t packed) {
  if (whole && bits == 8) {
    static_cast<uint32_t*>(to)[first >> 2] = static_cast<uint32_t>(packed);
    return;
  }
  uint8_t* bytes = static_cast<uint8_t*>(to) + (first * bits / 8);
  BP_NO_UNROLL
  for (int i = 0; 8 * i < valid * bits; ++i) bytes[i] = static_cast<uint8_t>(packed >> (8 * i));
}

BP_DEVICE void quantize(const QuantizeParams& p) {
  const ScaleAndZero back = p.restored.data == nullptr ? ScaleAndZero{} : scale_of(p.restoring, 0);
  for_each_quad(p.count, p.quads, [&](int64_t first, int valid, bool whole) {
    Quad x = load_quad(p.in, first, valid, whole);
    ScaleAndZero by{};
    uint64_t packed = 0;
    BP_UNROLL
    for (int j = 0; j < 4; ++j) {
      if (j >= valid) continue;
      if (j == 0 || p.scales.length != 0) by = scale_of(p.scales, first + j);
      const float scaled = rounded(p.precision, x.at[j]) / rounded(p.precision, by.scale);
      const int32_t code =
          to_code(rounded(p.precision, scaled), static_cast<float>(by.zero), p.low, p.high);
      packed |= static_cast<uint64_t>(code & ((1 << p.bits) - 1)) << (j * p.bits);
      x.at[j] = restore(code, back);
    }
    if (p.codes != nullptr) store_codes(p.codes, p.bits, first, valid, whole, packed);
    if (p.restored.data != nullptr) store_quad(p.restored, first, valid, whole, x);
  });
}

BP_DEVICE void dequantize(const DequantizeParams& p) {
  for_each_quad(p.count, p.quads, [&](int64_t first, int valid, bool whole) {
    Quad y{};
    ScaleAndZero by{};
    BP_UNROLL
    for (int j = 0; j < 4; ++j) {
      if (j >= valid) continue;
      if (j == 0 || p.scales.length != 0) by = scale_of(p.scales, first + j);
      y.at[j] = restore(load_code(p.in, first + j), by);
    }
    store_quad(p.out, first, valid, whole, y);
  });
}

struct WarpBounds {
  Bounds of[kBlock / kWarp];
};

/// The widest of the bounds of the block's threads. A kernel may call it once.
BP_DEVICE Bounds widest_in_block(Bounds own) {
  auto& warps = shared<WarpBounds>();
  own = {-across_lanes(-own.low, kWarp, Largest{}), across_lanes(own.high, kWarp, Largest{})};
  if (thread_index() % kWarp == 0) warps.of[thread_index() / kWarp] = own;
  sync_block();
  for (int warp = 0; warp < block_size() / kWarp; ++warp) {
    own = {fminf(own.low, warps.of[warp].low), fmaxf(own.high, warps.of[warp].high)};
  }
  return own;
}

/// The bounds include 0, and pass over NaN.
BP_DEVICE void find_bounds(const DynamicQuantizeParams& p) {
  Bounds own{0, 0};
  for_each_quad(p.count, p.quads, [&](int64_t first, int valid, bool whole) {
    const Quad quad = load_quad({p.in, BP_F32}, first, valid, whole);
    BP_UNROLL
    for (const float x : quad.at) own = {fminf(own.low, x), fmaxf(own.high, x)};
  });
  own = widest_in_block(own);
  if (thread_index() == 0) p.bounds[block_index()] = own;
}

/// Every block works the scale out for itself, which costs less than a launch for that alone.
BP_DEVICE void quantize_dynamically(const DynamicQuantizeParams& p) {
  constexpr float top = UINT8_MAX;
  const Bounds all =
      widest_in_block(thread_index() < p.parts ? p.bounds[thread_index()] : Bounds{0, 0});
  const float scale = all.high == all.low ? 1.0F : (all.high - all.low) / top;
  const int32_t zero = to_code(-all.low / scale, 0, 0, top);
  if (block_index() == 0 && thread_index() == 0) {
    if (p.scale != nullptr) *p.scale = scale;
    if (p.zero != nullptr) *p.zero = static_cast<uint8_t>(zero);
  }
  if (p.codes == nullptr) return;
  for_each_quad(p.count, p.quads, [&](int64_t first, int valid, bool whole) {
    const Quad x = load_quad({p.in, BP_F32}, first, valid, whole);
    uint64_t packed = 0;
    BP_UNROLL
    for (int j = 0; j < 4; ++j) {
      const int32_t code = to_code(x.at[j] / scale, static_cast<float>(zero), 0, top);
      packed |= static_cast<uint64_t>(code) << (8 * j);
    }
    store_codes(p.codes, 8, first, valid, whole, packed);
  });
}

/// A thread makes one element.
BP_DEVICE void gather_blocks(const BlockGatherParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t line = i / p.inner;
    int64_t index = load_integer(p.indices, line % p.picks);
    if (index < 0) index += p.extent;
    if (index < 0 || index >= p.extent) {
      *p.fault = Fault::index;
      return store(p.out, i, 0.0F);
    }
    const int64_t code = (((line / p.picks * p.extent) + index) * p.inner) + (i % p.inner);
    const int64_t at = scale_index(p.scales, code);
    const int64_t blocks = p.scales.blocks;
    const int64_t zero_at = p.zero_row == 0 ? at : (at / blocks * p.zero_row) + (at % blocks);
    const int32_t zero =
        p.scales.zero.data == nullptr ? p.usual_zero : load_code(p.scales.zero, zero_at);
    store(p.out, i, restore(load_code(p.table, code), {load_real(p.scales.scale, at), zero}));
  });
}

}  // namespace bp_cuda
