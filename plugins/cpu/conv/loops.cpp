#include "conv/loops.hpp"

#include <cmath>

#include "base/simd.hpp"
#include "matmul/blocks.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/loops.cpp"
#include <hwy/foreach_target.h>

#include "conv/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kPanel = panel_vectors(HWY_REGISTERS) * kLanes;
constexpr int64_t kMostRows = 16;

/// The rows of the image and of the weights that meet in a line, or as many as fit.
struct RowPairs {
  const void* pixels[kMostRows];
  const float* weights[kMostRows];
  int64_t count = 0;
  bool continues = false;  ///< Whether earlier rows have left their sums in y.
  Bounds bounds;
};

/// `kPlaces` adjacent places that have the same taps on the image.
template <size_t kPlaces>
void depthwise_places(const DepthwiseLine& line, const RowPairs& rows, WindowAxis::Taps taps,
                      float* y) {
  const size_t channels = line.window->channels;
  const WindowAxis& slide = line.window->width();
  const size_t place_step = slide.stride * channels;
  const size_t tap_step = slide.dilation * channels;
  const size_t start = (taps.start + (taps.first * slide.dilation)) * channels;
  const int64_t count = taps.first == taps.last ? 0 : rows.count;
  const Bounds bounds = rows.bounds;
  for_each_vector(channels, [&](size_t i, size_t lanes) CPU_INLINE {
    Floats sums[kPlaces];
    HWY_UNROLL(6)
    for (size_t p = 0; p < kPlaces; ++p) {
      sums[p] = load(rows.continues ? y + (p * channels) + i : line.bias + i, lanes);
    }
    for (int64_t row = 0; row < count; ++row) {
      const float* pixel = static_cast<const float*>(rows.pixels[row]) + start + i;
      const float* weight = rows.weights[row] + (taps.first * channels) + i;
      for (int64_t tap = taps.first; tap < taps.last; ++tap) {
        const Floats factor = load(weight, lanes);
        HWY_UNROLL(6)
        for (size_t p = 0; p < kPlaces; ++p) {
          sums[p] = hn::MulAdd(load(pixel + (p * place_step), lanes), factor, sums[p]);
        }
        pixel += tap_step;
        weight += channels;
      }
    }
    HWY_UNROLL(6)
    for (size_t p = 0; p < kPlaces; ++p) {
      store(clip(sums[p], bounds.low, bounds.high), y + (p * channels) + i, lanes);
    }
  });
}

/// For the common windows: each pixel is loaded once for all the places of a block that read it.
/// There must be a whole vector of channels, since the last one overlaps the one before.
template <class T, int64_t kKernel, int64_t kStride>
void depthwise_blocks(const DepthwiseLine& line, const RowPairs& rows) {
  constexpr int64_t kPlaces = kDepthwisePlaces;
  constexpr int64_t kPixels = ((kPlaces - 1) * kStride) + kKernel;
  const int64_t channels = line.window->channels;
  const WindowAxis slide = line.window->width();
  const Bounds bounds = rows.bounds;
  const Requantization how = *line.requantization;
  const Floats zero = splat(static_cast<float>(line.x.zero_point));
  for (int64_t place = line.first; place < line.last; place += kPlaces) {
    const int64_t start = slide.start(place);
    const int64_t places = line.last - place;
    const auto below = [=](int64_t x) {
      return (1U << std::clamp<int64_t>(x - start, 0, kPixels)) - 1;
    };
    const uint32_t inside = below(slide.in) & ~below(0);
    for (int64_t next = 0; next < channels; next += kLanes) {
      const int64_t i = std::min<int64_t>(next, channels - kLanes);
      Floats sums[kPlaces];
      HWY_UNROLL(7)
      for (Floats& sum : sums) sum = load(line.bias + i);
      for (int64_t row = 0; row < rows.count; ++row) {
        Floats weights[kKernel];
        HWY_UNROLL(7)
        for (int64_t tap = 0; tap < kKernel; ++tap) {
          weights[tap] = load(rows.weights[row] + (tap * channels) + i);
        }
        const auto* const pixels = static_cast<const T*>(rows.pixels[row]);
        int64_t at = (start * channels) + i;
        HWY_UNROLL(17)
        for (int64_t x = 0; x < kPixels; ++x, at += channels) {
          if (HWY_UNLIKELY((inside & (1U << x)) == 0)) continue;
          const Floats pixel = sizeof(T) == 1 ? load(pixels + at) - zero : load(pixels + at);
          HWY_UNROLL(7)
          for (int64_t p = 0; p < kPlaces; ++p) {
            const int64_t tap = x - (p * kStride);
            if (tap >= 0 && tap < kKernel) sums[p] = hn::MulAdd(pixel, weights[tap], sums[p]);
          }
        }
      }
      T* const y = static_cast<T*>(line.y) + ((place - line.first) * channels) + i;
      HWY_UNROLL(7)
      for (int64_t p = 0; p < kPlaces; ++p) {
        if (p >= places) continue;
        if constexpr (sizeof(T) == 1) {
          store_codes(how, sums[p], reinterpret_cast<uint8_t*>(y) + (p * channels), kLanes);
        } else {
          store(clip(sums[p], bounds.low, bounds.high), y + (p * channels));
        }
      }
    }
  }
}

using Blocks = void (*)(const DepthwiseLine&, const RowPairs&);

/// Null for any other window.
template <class T>
Blocks blocks_for(const Window& window) {
  const WindowAxis& slide = window.width();
  if (slide.dilation != 1 || window.channels < kLanes) return nullptr;
  if (slide.kernel == 3 && slide.stride == 1) return depthwise_blocks<T, 3, 1>;
  if (slide.kernel == 3 && slide.stride == 2) return depthwise_blocks<T, 3, 2>;
  if (slide.kernel == 5 && slide.stride == 1) return depthwise_blocks<T, 5, 1>;
  if (slide.kernel == 5 && slide.stride == 2) return depthwise_blocks<T, 5, 2>;
  return slide.kernel == 7 && slide.stride == 1 ? depthwise_blocks<T, 7, 1> : nullptr;
}

bool reads_codes(const Window& window) {
  return blocks_for<float>(window) != nullptr && window.height().kernel <= kMostRows;
}

void depthwise_rows(const DepthwiseLine& line, const RowPairs& rows) {
  const WindowAxis& slide = line.window->width();
  const Blocks blocks = (line.x.dtype == DType::u8   ? blocks_for<uint8_t>
                         : line.x.dtype == DType::i8 ? blocks_for<int8_t>
                                                     : blocks_for<float>)(*line.window);
  if (blocks != nullptr && !rows.continues) return blocks(line, rows);
  for (int64_t place = line.first; place < line.last;) {
    const WindowAxis::Taps taps = slide.taps(place);
    const auto fit = [&](int64_t places) {
      return taps.start >= 0 && place + places <= line.last &&
             taps.start + ((places - 1) * slide.stride) + slide.span() <= slide.in;
    };
    float* y = static_cast<float*>(line.y) + ((place - line.first) * line.window->channels);
    const int64_t places = fit(6) ? 6 : fit(3) ? 3 : 1;
    (places == 6   ? depthwise_places<6>
     : places == 3 ? depthwise_places<3>
                   : depthwise_places<1>)(line, rows, taps, y);
    place += places;
  }
}

void depthwise(const DepthwiseLine& line) {
  const Window& window = *line.window;
  const WindowAxis::Taps taps = window.height().taps(line.row);
  const size_t row_bytes = window.width().in * window.channels * width_of(line.x.dtype);
  RowPairs rows;
  int64_t tap = taps.first;
  do {
    for (rows.count = 0; rows.count < kMostRows && tap < taps.last; ++rows.count, ++tap) {
      const size_t row = (taps.start + (tap * window.height().dilation)) % line.x.ring;
      rows.pixels[rows.count] = static_cast<const char*>(line.x.data) + (row * row_bytes);
      rows.weights[rows.count] = line.weights + (tap * window.width().kernel * window.channels);
    }
    rows.bounds = tap == taps.last ? line.bounds : Bounds{-HUGE_VALF, HUGE_VALF};
    depthwise_rows(line, rows);
    rows.continues = true;
  } while (tap < taps.last);
}

template <size_t kPlaces>
HWY_INLINE void add_channel_products_at(const ChannelProducts& all, size_t place) {
  const float* const x = all.x + (place * all.x_step);
  float* const y = all.sums + (place * all.sums_step);
  for_each_vector(all.channels, [&](size_t i, size_t lanes) CPU_INLINE {
    Floats sums[kPlaces];
    repeat<kPlaces>([&](size_t p) CPU_INLINE { sums[p] = load(y + (p * all.sums_step) + i); });
    for (size_t term = 0, at = i; term < all.terms; ++term, at += all.channels) {
      const Floats weight = load(all.weights + at, lanes);
      repeat<kPlaces>([&](size_t p) CPU_INLINE {
        sums[p] = hn::MulAdd(load(x + (p * all.x_step) + at, lanes), weight, sums[p]);
      });
    }
    repeat<kPlaces>([&](size_t p) CPU_INLINE { store(sums[p], y + (p * all.sums_step) + i); });
  });
}

void add_channel_products(const ChannelProducts& products) {
  constexpr size_t kTogether = 4;
  const ChannelProducts all = products;
  size_t place = 0;
  for (; place + kTogether <= all.places; place += kTogether) {
    add_channel_products_at<kTogether>(all, place);
  }
  for (; place < all.places; ++place) add_channel_products_at<1>(all, place);
}

void round_to_codes(const Requantization& given, const float* x, void* y, size_t count) {
  const Requantization how = given;
  auto* const codes = static_cast<uint8_t*>(y);
  size_t i = 0;
  for (; i + (2 * kLanes) <= count; i += 2 * kLanes) {
    store_code_pair(how, load(x + i), load(x + i + kLanes), codes + i);
  }
  for (; i < count; i += kLanes) store_codes(how, load(x + i, count - i), codes + i, count - i);
}

/// The terms of a vector of columns.
struct Columns {
  HWY_INLINE Columns(const Rows& a, const Product& product, size_t column, size_t lanes)
      : scale(load(product.epilogue.scales + column, lanes)),
        bias(load(product.epilogue.bias + column, lanes)),
        offset(hn::LoadU(kI32, product.b->column_sums + column) * hn::Set(kI32, a.zero_point)) {}

  HWY_INLINE Floats scaled(const float* sums) const {
    return hn::MulAdd(hn::ConvertTo(kF32, hn::BitCast(kI32, load(sums)) - offset), scale, bias);
  }

  Floats scale;
  Floats bias;
  hn::Vec<decltype(kI32)> offset;
};

/// `Residual` is void if there is none.
template <class Residual>
void requantize_with(const Rows& a, const Product& product, const Patch patch, const float* sums) {
  const Epilogue& epilogue = product.epilogue;
  const Requantization how = *static_cast<const Requantization*>(epilogue.context);
  const size_t stride = epilogue.stride;
  const size_t corner = (patch.row * stride) + patch.column;
  uint8_t* const y = static_cast<uint8_t*>(epilogue.y) + corner;
  const auto* const residual = static_cast<const Residual*>(epilogue.residual);
  const auto result = [&](const Columns& columns, size_t row, size_t i, size_t lanes) CPU_INLINE {
    const Floats x = columns.scaled(sums + (row * kPanel) + i);
    if constexpr (std::is_void_v<Residual>) {
      return x;
    } else {
      return add_residual(how, x, load(residual + corner + (row * stride) + i, lanes));
    }
  };
  size_t i = 0;
  for (; i + (2 * kLanes) <= patch.columns; i += 2 * kLanes) {
    const Columns first(a, product, patch.column + i, kLanes);
    const Columns second(a, product, patch.column + i + kLanes, kLanes);
    for (size_t row = 0; row < patch.rows; ++row) {
      store_code_pair(how, result(first, row, i, kLanes), result(second, row, i + kLanes, kLanes),
                      y + (row * stride) + i);
    }
  }
  for (; i < patch.columns; i += kLanes) {
    const size_t lanes = patch.columns - i;
    const Columns columns(a, product, patch.column + i, lanes);
    for (size_t row = 0; row < patch.rows; ++row) {
      store_codes(how, result(columns, row, i, lanes), y + (row * stride) + i, lanes);
    }
  }
}

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is Finish's.
void requantize(const Rows& a, const Product& product, const Patch& patch, float* sums) {
  if (product.epilogue.residual == nullptr) return requantize_with<void>(a, product, patch, sums);
  (product.epilogue.residual_dtype == DType::u8 ? requantize_with<uint8_t>
                                                : requantize_with<int8_t>)(a, product, patch, sums);
}

template <class To>
void recode_to(const uint8_t* x, uint8_t flip, To* y, size_t count) {
  const hn::ScalableTag<To> wide;
  const hn::Rebind<uint8_t, decltype(wide)> bytes;
  size_t i = 0;
  for (; i + hn::MaxLanes(wide) <= count; i += hn::MaxLanes(wide)) {
    const auto codes = hn::Xor(hn::LoadU(bytes, x + i), hn::Set(bytes, flip));
    if constexpr (sizeof(To) == 1) {
      hn::StoreU(codes, wide, y + i);
    } else {
      hn::StoreU(hn::PromoteTo(wide, codes), wide, y + i);
    }
  }
  for (; i < count; ++i) y[i] = x[i] ^ flip;
}

void recode(const void* x, DType dtype, void* y, size_t width, size_t count) {
  const auto* bytes = static_cast<const uint8_t*>(x);
  const uint8_t flip = dtype == DType::i8 ? 128 : 0;
  width == 1 ? recode_to(bytes, flip, static_cast<uint8_t*>(y), count)
             : recode_to(bytes, flip, static_cast<uint16_t*>(y), count);
}

const ConvLoops& conv_loops() {
  static constexpr ConvLoops kLoops = {add_channel_products, depthwise,      reads_codes,
                                       requantize,           round_to_codes, recode};
  return kLoops;
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

const ConvLoops& conv_loops(const Machine& machine) { return CPU_DISPATCH(machine, conv_loops)(); }

}  // namespace backplane::cpu
#endif
