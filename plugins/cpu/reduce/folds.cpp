#include "reduce/folds.hpp"

#include <limits>

#include "base/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/folds.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_codes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// Longer sums are split in two, so that their error grows only with the logarithm of the length.
constexpr size_t kLongestChain = 128;
constexpr size_t kChains = 4;

float identity_of(Fold fold) {
  return fold == Fold::max ? -kInfinity : fold == Fold::min ? kInfinity : 0;
}

/// The switch is the same at every step, so it costs little beside the load.
HWY_INLINE Floats take(Fold fold, Floats total, Floats x) {
  if (fold == Fold::sum) return hn::Add(total, x);
  if (fold == Fold::sum_of_squares) return hn::MulAdd(x, x, total);
  if (fold == Fold::sum_of_sizes) return hn::Add(total, hn::Abs(x));
  return fold == Fold::max ? larger(total, x) : smaller(total, x);
}

/// The fold that joins two partial results.
Fold joining(Fold fold) { return fold < Fold::max ? Fold::sum : fold; }

/// Folds `length` rows of kChains vectors.
HWY_NOINLINE void fold_band(Fold fold, const float* x, size_t length, size_t stride, float* y) {
  if (length > kLongestChain) {
    float second[kChains * kLanes];
    fold_band(fold, x, length / 2, stride, y);
    fold_band(fold, x + (length / 2 * stride), length - (length / 2), stride, second);
    for (size_t i = 0; i < kChains * kLanes; i += kLanes) {
      store(take(joining(fold), load(y + i), load(second + i)), y + i);
    }
    return;
  }
  Floats totals[kChains];
  for (Floats& total : totals) total = splat(identity_of(fold));
  for (size_t row = 0; row < length; ++row, x += stride) {
    HWY_UNROLL(4)
    for (size_t v = 0; v < kChains; ++v) totals[v] = take(fold, totals[v], load(x + (v * kLanes)));
  }
  HWY_UNROLL(4)
  for (size_t v = 0; v < kChains; ++v) store(totals[v], y + (v * kLanes));
}

/// The same for up to one vector.
HWY_NOINLINE Floats fold_lanes(Fold fold, const float* x, size_t length, size_t stride,
                               size_t lanes) {
  if (length > kLongestChain) {
    const size_t half = length / 2;
    return take(joining(fold), fold_lanes(fold, x, half, stride, lanes),
                fold_lanes(fold, x + (half * stride), length - half, stride, lanes));
  }
  Floats total = splat(identity_of(fold));
  for (size_t row = 0; row < length; ++row)
    total = take(fold, total, load(x + row * stride, lanes));
  return total;
}

void fold_columns(Fold fold, const float* x, size_t length, size_t stride, size_t columns,
                  float* y) {
  size_t i = 0;
  for (; i + (kChains * kLanes) <= columns; i += kChains * kLanes) {
    fold_band(fold, x + i, length, stride, y + i);
  }
  for (; i < columns; i += kLanes) {
    store(fold_lanes(fold, x + i, length, stride, columns - i), y + i, columns - i);
  }
}

void fold_rows(Fold fold, const float* x, size_t rows, size_t length, float* y) {
  constexpr size_t kBand = kChains * kLanes;
  const Floats identity = splat(identity_of(fold));
  for (size_t row = 0; row < rows; ++row, x += length) {
    Floats total = identity;
    if (length >= kBand) {
      float band[kBand];
      fold_band(fold, x, length / kBand, kBand, band);
      total = fold_lanes(joining(fold), band, kChains, kLanes, kLanes);
    }
    for (size_t i = length / kBand * kBand; i < length; i += kLanes) {
      total = take(fold, total, hn::LoadNOr(identity, kF32, x + i, length - i));
    }
    if (fold < Fold::max || !hn::AllFalse(kF32, hn::IsNaN(total))) {
      y[row] = hn::ReduceSum(kF32, total);
    } else {
      y[row] = fold == Fold::max ? hn::ReduceMax(kF32, total) : hn::ReduceMin(kF32, total);
    }
  }
}

void column_moments(const float* x, size_t rows, size_t columns, float* y) {
  fold_columns(Fold::sum, x, rows, columns, columns, y);
  for (size_t i = 0; i < columns; i += kLanes) {
    const size_t lanes = columns - i;
    const Floats mean = load(y + i, lanes) / splat(static_cast<float>(rows));
    Floats squares = splat(0);
    for (size_t row = 0; row < rows; ++row) {
      const Floats deviation = load(x + (row * columns) + i, lanes) - mean;
      squares += deviation * deviation;
    }
    store(mean, y + i, lanes);
    store(squares, y + columns + i, lanes);
  }
}

void standardize_rows(const Standardization& how, const float* x, size_t rows, size_t columns,
                      float* y) {
  const Standardization own = how;
  for (size_t at = 0; at < rows * columns; at += columns) {
    for_each_vector(columns, [=](size_t i, size_t lanes) HWY_ATTR {
      const Floats centred = load(x + at + i, lanes) - load(own.means + i, lanes);
      store(hn::MulAdd(centred, load(own.factors + i, lanes), load(own.shifts + i, lanes)),
            y + at + i, lanes);
    });
  }
  activate(own.activation, y, rows * columns);
}

void blend_rows(const Blending& blending, const float* x, size_t first, size_t count, float* y) {
  const size_t width = blending.width;
  const Blending::Term* begin = blending.terms.data() + (first == 0 ? 0 : blending.ends[first - 1]);
  for (size_t row = first; row < first + count; ++row, y += width) {
    const Blending::Term* const end = blending.terms.data() + blending.ends[row];
    size_t i = 0;
    for (; i + kLanes <= width; i += kLanes) {
      Floats sum = splat(0);
      for (const auto* term = begin; term != end; ++term) {
        sum = hn::MulAdd(load(x + term->offset + i), splat(term->weight), sum);
      }
      store(sum, y + i);
    }
    for (; i < width; ++i) {
      float sum = 0;
      for (const auto* term = begin; term != end; ++term) sum += x[term->offset + i] * term->weight;
      y[i] = sum;
    }
    begin = end;
  }
}

/// The pixels under the window at one place. Steps are in elements.
struct Patch {
  std::array<int64_t, Window::kMaxAxes> counts;
  std::array<int64_t, Window::kMaxAxes> steps;
  float divisor;  ///< Of an average.
};

template <class T, class V, class Take>
HWY_INLINE V fold_patch(const Patch& patch, const T* x, V total, const Take& take_pixel) {
  for (int64_t d = 0; d < patch.counts[0]; ++d) {
    for (int64_t h = 0; h < patch.counts[1]; ++h) {
      const T* pixel = x + (d * patch.steps[0]) + (h * patch.steps[1]);
      for (int64_t w = patch.counts[2]; w > 0; --w, pixel += patch.steps[2]) {
        total = take_pixel(total, pixel);
      }
    }
  }
  return total;
}

template <class T, Fold kFold>
void pool_floats(const Patch& patch, const void* from, void* to, size_t channels) {
  for (size_t i = 0; i < channels; i += kLanes) {
    const size_t lanes = channels - i;
    const Floats total =
        fold_patch(patch, static_cast<const T*>(from) + i, splat(identity_of(kFold)),
                   [lanes](Floats before, const T* pixel)
                       HWY_ATTR { return take(kFold, before, load(pixel, lanes)); });
    const Floats result = kFold == Fold::sum              ? hn::Div(total, splat(patch.divisor))
                          : kFold == Fold::sum_of_squares ? hn::Sqrt(total)
                                                          : total;
    store(result, static_cast<T*>(to) + i, lanes);
  }
}

template <class T>
void pool_bytes(const Patch& patch, const void* from, void* to, size_t channels) {
  using Tag = hn::ScalableTag<T>;
  for (size_t i = 0; i < channels; i += hn::MaxLanes(Tag())) {
    const size_t lanes = channels - i;
    const auto top = fold_patch(
        patch, static_cast<const T*>(from) + i, hn::Set(Tag(), std::numeric_limits<T>::min()),
        [lanes](hn::Vec<Tag> before, const T* pixel)
            HWY_ATTR { return hn::Max(before, hn::LoadN(Tag(), pixel, lanes)); });
    hn::StoreN(top, Tag(), static_cast<T*>(to) + i, lanes);
  }
}

auto pixel_function(const Pooling& pooling) {
  using BF16 = hwy::bfloat16_t;
  if (pooling.kind == Pooling::Kind::l1) return pool_floats<float, Fold::sum_of_sizes>;
  if (pooling.kind == Pooling::Kind::l2) return pool_floats<float, Fold::sum_of_squares>;
  const bool max = pooling.kind == Pooling::Kind::max;
  switch (pooling.dtype) {
    case DType::u8: return pool_bytes<uint8_t>;
    case DType::i8: return pool_bytes<int8_t>;
    case DType::f32: return max ? pool_floats<float, Fold::max> : pool_floats<float, Fold::sum>;
    default: return max ? pool_floats<BF16, Fold::max> : pool_floats<BF16, Fold::sum>;
  }
}

void pool_lines(const Pooling& pooling, const void* x, void* y, size_t begin, size_t end) {
  const Window& window = pooling.window;
  const auto pool_pixel = pixel_function(pooling);
  const size_t pixel_bytes = window.channels * width_of(pooling.dtype);
  Patch patch{};
  for (size_t axis = Window::kMaxAxes, step = window.channels; axis-- > 0;) {
    patch.steps[axis] = step * window.axes[axis].dilation;
    step *= window.axes[axis].in;
  }
  // Adds an axis to the patch, and to the index of its first pixel.
  const auto enter = [&](size_t axis, int64_t place, int64_t outer, float& divisor) {
    const WindowAxis& slide = window.axes[axis];
    const WindowAxis::Taps taps = slide.taps(place);
    patch.counts[axis] = taps.last - taps.first;
    divisor *= static_cast<float>(pooling.kind == Pooling::Kind::average_with_padding
                                      ? slide.count_below(taps.start, slide.in + slide.after)
                                      : patch.counts[axis]);
    const int64_t first = patch.counts[axis] == 0 ? 0 : taps.start + (taps.first * slide.dilation);
    return (outer * slide.in) + first;
  };
  char* to = static_cast<char*>(y) + (begin * window.width().out * pixel_bytes);
  for (size_t line = begin; line < end; ++line) {
    float divisor = 1;
    const size_t plane = line / window.height().out;
    int64_t row = enter(0, plane % window.depth().out, plane / window.depth().out, divisor);
    row = enter(1, line % window.height().out, row, divisor);
    for (int64_t place = 0; place < window.width().out; ++place, to += pixel_bytes) {
      patch.divisor = divisor;
      const int64_t pixel = enter(2, place, row, patch.divisor);
      pool_pixel(patch, static_cast<const char*>(x) + (pixel * pixel_bytes), to, window.channels);
    }
  }
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

void fold_rows(const Machine& machine, Fold fold, const float* x, size_t rows, size_t length,
               float* y) {
  CPU_DISPATCH(machine, fold_rows)(fold, x, rows, length, y);
}

void fold_columns(const Machine& machine, Fold fold, const float* x, size_t length, size_t stride,
                  size_t columns, float* y) {
  CPU_DISPATCH(machine, fold_columns)(fold, x, length, stride, columns, y);
}

void column_moments(const Machine& machine, const float* x, size_t rows, size_t columns, float* y) {
  CPU_DISPATCH(machine, column_moments)(x, rows, columns, y);
}

void standardize_rows(const Machine& machine, const Standardization& how, const float* x,
                      size_t rows, size_t columns, float* y) {
  CPU_DISPATCH(machine, standardize_rows)(how, x, rows, columns, y);
}

void blend_rows(const Machine& machine, const Blending& blending, const float* x, size_t first,
                size_t count, float* y) {
  CPU_DISPATCH(machine, blend_rows)(blending, x, first, count, y);
}

void pool_lines(const Machine& machine, const Pooling& pooling, const void* x, void* y,
                size_t begin, size_t end) {
  CPU_DISPATCH(machine, pool_lines)(pooling, x, y, begin, end);
}

}  // namespace backplane::cpu
#endif
