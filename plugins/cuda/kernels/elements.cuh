// Reading, writing and locating elements. The dtype is a run-time value: every thread takes the
// same branch, which costs less than the memory access beside it and keeps the module small.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "intrinsics.cuh"
#include "params.hpp"

namespace bp_cuda {

template <int N>
struct alignas(4 * N) Words {
  uint32_t word[N];
};

struct alignas(16) Quad {
  float at[4];
};

template <class T>
BP_DEVICE T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
BP_DEVICE T greater(T a, T b) {
  return a < b ? b : a;
}

BP_DEVICE bool is_nan(float x) { return x != x; }   // NOLINT(misc-redundant-expression)
BP_DEVICE bool is_nan(double x) { return x != x; }  // NOLINT(misc-redundant-expression)
BP_DEVICE bool is_nan(int64_t /*x*/) { return false; }

/// ONNX's Max and Min, which keep a NaN.
template <class T>
BP_DEVICE T maximum(T a, T b) {
  return is_nan(b) ? b : greater(a, b);
}

template <class T>
BP_DEVICE T minimum(T a, T b) {
  return is_nan(b) ? b : lesser(a, b);
}

/// Integer sums and products wrap around.
BP_DEVICE int64_t plus(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
BP_DEVICE int64_t times(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}
BP_DEVICE float plus(float a, float b) { return a + b; }
BP_DEVICE float times(float a, float b) { return a * b; }
BP_DEVICE double plus(double a, double b) { return a + b; }
BP_DEVICE double times(double a, double b) { return a * b; }

BP_DEVICE bool is_real(bp_dtype type) {
  return type == BP_F32 || type == BP_F16 || type == BP_BF16;
}

/// The value of the low 16 bits, as f16 or bf16.
BP_DEVICE float widen(bp_dtype type, uint32_t bits) {
  const auto low = static_cast<uint16_t>(bits);
  return type == BP_F16 ? __half2float(__half_raw{low}) : __bfloat162float(__nv_bfloat16_raw{low});
}

BP_DEVICE uint32_t narrow(bp_dtype type, float x) {
  return type == BP_F16 ? static_cast<__half_raw>(__float2half_rn(x)).x
                        : static_cast<__nv_bfloat16_raw>(__float2bfloat16_rn(x)).x;
}

BP_DEVICE uint32_t narrow_pair(bp_dtype type, float low, float high) {
  return narrow(type, low) | (narrow(type, high) << 16);
}

/// What storing and loading `x` would give.
BP_DEVICE float rounded(bp_dtype type, float x) {
  return type == BP_F32 ? x : widen(type, narrow(type, x));
}

/// From f32, f16 or bf16.
BP_DEVICE float load_real(Source from, int64_t i) {
  if (from.type == BP_F32) return static_cast<const float*>(from.data)[i];
  return widen(from.type, static_cast<const uint16_t*>(from.data)[i]);
}

BP_DEVICE int64_t load_integer(Source from, int64_t i) {
  if (from.type == BP_I64) return static_cast<const int64_t*>(from.data)[i];
  if (from.type == BP_I32) return static_cast<const int32_t*>(from.data)[i];
  if (from.type == BP_I8) return static_cast<const int8_t*>(from.data)[i];
  return static_cast<const uint8_t*>(from.data)[i];
}

/// T is float or int64_t, the two types that kernels compute in, or for f64 alone, double.
template <class T>
BP_DEVICE T load(Source from, int64_t i) {
  if constexpr (std::is_same_v<T, double>) {
    if (from.type == BP_F64) return static_cast<const double*>(from.data)[i];
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (is_real(from.type)) return load_real(from, i);
  }
  return static_cast<T>(load_integer(from, i));
}

/// To f32, f16 or bf16.
BP_DEVICE void store(Sink to, int64_t i, float x) {
  if (to.type == BP_F32) {
    static_cast<float*>(to.data)[i] = x;
  } else {
    static_cast<uint16_t*>(to.data)[i] = static_cast<uint16_t>(narrow(to.type, x));
  }
}

/// To an integer type or bool.
BP_DEVICE void store(Sink to, int64_t i, int64_t x) {
  if (to.type == BP_I64) {
    static_cast<int64_t*>(to.data)[i] = x;
  } else if (to.type == BP_I32) {
    static_cast<int32_t*>(to.data)[i] = static_cast<int32_t>(x);
  } else {
    static_cast<uint8_t*>(to.data)[i] = static_cast<uint8_t>(to.type == BP_BOOL ? x != 0 : x);
  }
}

/// To any dtype but f64, as Cast does.
BP_DEVICE void store_any(Sink to, int64_t i, float x) {
  if (is_real(to.type)) {
    store(to, i, x);
  } else {
    store(to, i, to.type == BP_BOOL ? int64_t{x != 0} : static_cast<int64_t>(x));
  }
}

/// Four reals from `i` on, of which `valid` exist; the rest are 0. With `whole`, the caller
/// promises that all four exist and are aligned, and they take one access.
BP_DEVICE Quad load_quad(Source from, int64_t i, int64_t valid, bool whole) {
  if (whole && from.type == BP_F32) return static_cast<const Quad*>(from.data)[i >> 2];
  if (whole) {
    const Words<2> raw = static_cast<const Words<2>*>(from.data)[i >> 2];
    return {{widen(from.type, raw.word[0]), widen(from.type, raw.word[0] >> 16),
             widen(from.type, raw.word[1]), widen(from.type, raw.word[1] >> 16)}};
  }
  Quad quad;
  BP_UNROLL
  for (int j = 0; j < 4; ++j) quad.at[j] = j < valid ? load_real(from, i + j) : 0.0F;
  return quad;
}

BP_DEVICE void store_quad(Sink to, int64_t i, int64_t valid, bool whole, const Quad& quad) {
  if (whole && to.type == BP_F32) {
    static_cast<Quad*>(to.data)[i >> 2] = quad;
  } else if (whole) {
    static_cast<Words<2>*>(to.data)[i >> 2] = {{narrow_pair(to.type, quad.at[0], quad.at[1]),
                                                narrow_pair(to.type, quad.at[2], quad.at[3])}};
  } else {
    BP_UNROLL
    for (int j = 0; j < 4; ++j) {
      if (j < valid) store(to, i + j, quad.at[j]);
    }
  }
}

template <class T>
BP_DEVICE void move_as(void* to, int64_t at, const void* from, int64_t i) {
  static_cast<T*>(to)[at] = from == nullptr ? T{} : static_cast<const T*>(from)[i];
}

/// to[at] = from[i], for units of 1 to 16 bytes. A null `from` gives zero.
BP_DEVICE void move(int width, void* to, int64_t at, const void* from, int64_t i) {
  switch (width) {
    case 1: move_as<uint8_t>(to, at, from, i); break;
    case 2: move_as<uint16_t>(to, at, from, i); break;
    case 4: move_as<uint32_t>(to, at, from, i); break;
    case 8: move_as<uint64_t>(to, at, from, i); break;
    default: move_as<Words<4>>(to, at, from, i); break;
  }
}

/// The offset in each of a walk's first N operands of one position.
template <int N>
BP_DEVICE void locate(const Walk& walk, int64_t position, int64_t (&offset)[N]) {
  BP_UNROLL
  for (int n = 0; n < N; ++n) offset[n] = 0;
  BP_NO_UNROLL
  for (int axis = walk.rank - 1; axis >= 0; --axis) {
    const int64_t outer = axis == 0 ? 0 : position / walk.extent[axis];
    const int64_t index = position - (outer * walk.extent[axis]);
    position = outer;
    BP_UNROLL
    for (int n = 0; n < N; ++n) offset[n] += index * walk.stride[n][axis];
  }
}

/// Moves `offset` on by `depth` indices from `first` on, each along an axis of that extent and
/// stride. False if one is out of range.
BP_DEVICE bool follow_indices(Source indices, int64_t first, int depth, const int64_t* extent,
                              const int64_t* stride, int64_t& offset) {
  BP_NO_UNROLL
  for (int axis = 0; axis < depth; ++axis) {
    int64_t index = load_integer(indices, first + axis);
    if (index < 0) index += extent[axis];
    if (index < 0 || index >= extent[axis]) return false;
    offset += index * stride[axis];
  }
  return true;
}

/// Calls `body(i)` once for each i below `count`, whatever the size of the grid.
template <class Body>
BP_DEVICE void for_each(int64_t count, const Body& body) {
  const int64_t step = grid_size() * block_size();
  BP_NO_UNROLL
  for (int64_t i = (block_index() * block_size()) + thread_index(); i < count; i += step) body(i);
}

/// Combines the values of each run of `lanes` lanes, and gives all of them the result.
template <class Combine>
BP_DEVICE float across_lanes(float value, int lanes, const Combine& combine) {
  BP_UNROLL
  for (int half = lanes / 2; half > 0; half /= 2) value = combine(value, shuffle_xor(value, half));
  return value;
}

/// A running sum that does not drift, however long: each term makes up for the last one's rounding.
template <class T>
struct Total {
  T value = 0;
  T excess = 0;

  BP_DEVICE void add(T term) {
    if constexpr (sizeof(T) == sizeof(float)) {
      const T corrected = term - excess;
      const T next = value + corrected;
      excess = fabsf(next) < INFINITY ? (next - value) - corrected : 0;
      value = next;
    } else {
      value = plus(value, term);
    }
  }
};

struct Sum {
  BP_DEVICE float operator()(float a, float b) const { return a + b; }
};

/// Passes over NaN.
struct Largest {
  BP_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

}  // namespace bp_cuda
