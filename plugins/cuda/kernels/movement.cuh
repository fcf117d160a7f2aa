// Kernels that move, pick or generate elements.
#pragma once

#include "elements.cuh"

namespace bp_cuda {

BP_DEVICE void copy(const CopyParams& p) {
  for_each(p.walk.count, [&](int64_t i) {
    int64_t offset[2];
    locate(p.walk, i, offset);
    move(p.width, p.to, offset[1], p.from, offset[0]);
  });
}

BP_DEVICE void fill(const FillParams& p) {
  for_each(p.count, [&](int64_t i) {
    switch (p.width) {
      case 1: static_cast<uint8_t*>(p.to)[i] = static_cast<uint8_t>(p.bits); break;
      case 2: static_cast<uint16_t*>(p.to)[i] = static_cast<uint16_t>(p.bits); break;
      case 4: static_cast<uint32_t*>(p.to)[i] = static_cast<uint32_t>(p.bits); break;
      default: static_cast<uint64_t*>(p.to)[i] = p.bits; break;
    }
  });
}

BP_DEVICE void range(const RangeParams& p) {
  for_each(p.count, [&](int64_t i) {
    const double real = fma(static_cast<double>(i), p.delta, p.start);
    if (p.out.type == BP_F64) {
      static_cast<double*>(p.out.data)[i] = real;
    } else if (is_real(p.out.type)) {
      store(p.out, i, static_cast<float>(real));
    } else {
      store(p.out, i, plus(p.integer_start, times(i, p.integer_delta)));
    }
  });
}

/// Where an index outside [0, extent) reads from, or -1 for the constant.
BP_DEVICE int64_t fold_index(PadMode mode, int64_t index, int64_t extent) {
  if (mode == PadMode::constant) return -1;
  if (mode == PadMode::edge || extent == 1) return index < 0 ? 0 : extent - 1;
  const int64_t period = mode == PadMode::wrap ? extent : 2 * (extent - 1);
  int64_t phase = index % period;
  if (phase < 0) phase += period;
  return phase < extent ? phase : period - phase;
}

BP_DEVICE void pad(const PadParams& p) {
  for_each(p.count, [&](int64_t i) {
    int64_t position = i;
    int64_t offset = 0;
    bool inside = true;
    BP_NO_UNROLL
    for (int axis = p.rank - 1; axis >= 0; --axis) {
      int64_t index = (position % p.out_extent[axis]) - p.before[axis];
      position /= p.out_extent[axis];
      if (index < 0 || index >= p.in_extent[axis]) {
        index = fold_index(p.mode, index, p.in_extent[axis]);
      }
      inside = inside && index >= 0;
      offset += index * p.in_stride[axis];
    }
    move(p.width, p.to, i, inside ? p.from : p.value, inside ? offset : 0);
  });
}

BP_DEVICE void trilu(const TriluParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t diagonal = (i % p.columns) - (i / p.columns % p.rows);
    const bool keep = p.upper ? diagonal >= p.diagonal : diagonal <= p.diagonal;
    move(p.width, p.to, i, keep ? p.from : nullptr, i);
  });
}

BP_DEVICE void gather(const GatherParams& p) {
  for_each(p.walk.count, [&](int64_t i) {
    int64_t offset[2];
    locate(p.walk, i, offset);
    const bool inside =
        follow_indices(p.indices, offset[1], p.depth, p.extent, p.stride, offset[0]);
    if (!inside) *p.fault = Fault::index;
    move(p.width, p.to, i, inside ? p.from : nullptr, offset[0]);
  });
}

/// A thread makes one column of one bag.
BP_DEVICE void embedding_bag(const BagParams& p) {
  for_each(p.bags * p.columns, [&](int64_t i) {
    const int64_t bag = i / p.columns;
    const int64_t column = i - (bag * p.columns);
    const int64_t begin = load_integer(p.offsets, bag);
    int64_t end = load_integer(p.offsets, bag + 1);
    if (begin < 0 || end < begin || end > p.num_indices) {
      *p.fault = Fault::offsets;
      end = begin;
    }
    float total = 0;
    for (int64_t item = begin; item < end; ++item) {
      const int64_t row = load_integer(p.indices, item);
      if (row < 0 || row >= p.rows) {
        *p.fault = Fault::index;
        break;
      }
      const float x = load_real(p.weights, (row * p.columns) + column);
      total = item == begin ? x : p.mode == BagMode::max ? maximum(total, x) : total + x;
    }
    if (p.mode == BagMode::mean && end > begin) total /= static_cast<float>(end - begin);
    store(p.out, i, total);
  });
}

/// A thread makes one element of one head.
BP_DEVICE void rotary(const RotaryParams& p) {
  for_each(p.walk.count * p.head_size, [&](int64_t i) {
    const int64_t element = i % p.head_size;
    int64_t offset[2];
    locate(p.walk, i / p.head_size, offset);
    const int64_t row =
        p.positions.data == nullptr ? offset[1] : load_integer(p.positions, offset[1]);
    float y = load_real(p.in, offset[0] + element);
    if (row < 0 || row >= p.table_rows) {
      *p.fault = Fault::index;
    } else if (element < 2 * p.pairs) {
      const bool second = p.interleaved ? (element & 1) != 0 : element >= p.pairs;
      const int64_t gap = p.interleaved ? 1 : p.pairs;
      const int64_t pair = p.interleaved ? element / 2 : element - (second ? gap : 0);
      const float other = load_real(p.in, offset[0] + element + (second ? -gap : gap));
      const int64_t entry = (row * p.pairs) + pair;
      y = (y * load_real(p.cos, entry)) + ((second ? other : -other) * load_real(p.sin, entry));
    }
    store(p.out, offset[0] + element, y);
  });
}

}  // namespace bp_cuda
