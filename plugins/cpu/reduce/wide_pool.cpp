#include "reduce/wide_pool.hpp"

#include <cmath>

namespace backplane::cpu {
namespace {

using Kind = Pooling::Kind;

/// Adjacent lines that are pooled side by side.
constexpr size_t kBand = 16;

/// Pools the middle axis of [outer, slide.in, inner].
struct Pass {
  WindowAxis slide;
  size_t outer;
  size_t inner;

  size_t results() const { return outer * slide.out * inner; }
};

/// An axis that is left as it is needs none.
struct Passes {
  explicit Passes(const Window& window) {
    size_t outer = window.pixels();
    size_t inner = window.channels;
    for (size_t axis = Window::kMaxAxes; axis-- > 0;) {
      const WindowAxis& slide = window.axes[axis];
      outer /= slide.in;
      if (!slide.is_pointwise()) list[count++] = {slide, outer, inner};
      suffix_floats = std::max<size_t>(suffix_floats,
                                       std::min(slide.kernel, slide.in) * std::min(inner, kBand));
      inner *= slide.out;
    }
  }

  std::array<Pass, Window::kMaxAxes> list{};
  size_t count = 0;
  size_t suffix_floats = 0;  ///< For each worker.
};

/// A window is the end of a block whose every suffix has been folded, and a running fold of what
/// follows. Once it leaves the block, it becomes the next. So a pixel is read at most twice, and
/// nothing is subtracted, which would keep an infinity that the window has left.
template <bool kMax>
void pool_band(const Pass& pass, Kind kind, const float* x, float* y, size_t lanes,
               float* suffixes) {
  constexpr double kIdentity = kMax ? -HUGE_VAL : 0;
  const WindowAxis& slide = pass.slide;
  const auto join = [](double a, double b) {
    return kMax ? (b > a || std::isnan(b) ? b : a) : a + b;
  };
  // For an L2 norm, what is stored is the root of a sum.
  const auto term = [kind](double v) {
    return kind == Kind::l2 ? v * v : kind == Kind::l1 ? std::abs(v) : v;
  };
  const auto stored = [kind](double v) {
    return static_cast<float>(kind == Kind::l2 ? std::sqrt(v) : v);
  };
  std::array<double, kBand> running{};
  const auto take = [&](int64_t pixel) {
    const float* from = x + (pixel * pass.inner);
    for (size_t i = 0; i < lanes; ++i) running[i] = join(running[i], term(from[i]));
  };
  int64_t begin = 0;  // The block is [begin, middle), and the running fold is of [middle, end).
  int64_t middle = 0;
  int64_t end = 0;
  for (int64_t place = 0; place < slide.out; ++place, y += pass.inner) {
    const WindowAxis::Taps taps = slide.taps(place);
    const int64_t count = taps.last - taps.first;
    const int64_t first = taps.start + (taps.first * slide.dilation);
    if (first >= middle || slide.dilation != 1) {
      running.fill(kIdentity);
      for (int64_t tap = count; tap-- > 0;) {
        take(first + (tap * slide.dilation));
        std::transform(running.begin(), running.begin() + lanes, suffixes + (tap * lanes), stored);
      }
      running.fill(kIdentity);
      begin = first;
      middle = end = first + count;
    }
    for (; end < first + count; ++end) take(end);
    const int64_t divisor = kind == Kind::average_with_padding
                                ? slide.count_below(taps.start, slide.in + slide.after)
                            : kind == Kind::average ? count
                                                    : 1;
    for (size_t i = 0; i < lanes; ++i) {
      const double total =
          count == 0 ? kIdentity : join(term(suffixes[((first - begin) * lanes) + i]), running[i]);
      y[i] = stored(total / static_cast<double>(divisor));
    }
  }
}

}  // namespace

bool is_wide(const Pooling& pooling) {
  constexpr double kLongestSum = 1024;
  // About what a pixel costs here, in taps of the vector loop.
  constexpr double kTapsOfAPixel = 256;
  const Window& window = pooling.window;
  double taps = 1;
  for (const WindowAxis& slide : window.axes) taps *= std::min(slide.kernel, slide.in);
  return pooling.dtype == DType::f32 && taps > 1 &&
         ((pooling.kind != Kind::max && taps > kLongestSum) ||
          taps * window.places() > kTapsOfAPixel * window.pixels());
}

size_t wide_pool_scratch_bytes(const Machine& machine, const Window& window) {
  const Passes passes(window);
  size_t floats = machine.workers() * passes.suffix_floats;
  for (size_t i = 0; i + 1 < passes.count; ++i) floats += passes.list[i].results();
  return floats * sizeof(float);
}

void wide_pool(const Machine& machine, const Pooling& pooling, const float* x, float* y,
               float* scratch) {
  const Passes passes(pooling.window);
  const auto pool = pooling.kind == Kind::max ? pool_band<true> : pool_band<false>;
  float* spare = scratch + (machine.workers() * passes.suffix_floats);
  for (size_t i = 0; i < passes.count; ++i) {
    const Pass& pass = passes.list[i];
    float* const to = i + 1 == passes.count ? y : std::exchange(spare, spare + pass.results());
    const size_t bands = ceil_div(pass.inner, kBand);
    const auto pool_bands = [&](size_t band, size_t end, size_t worker) {
      for (; band < end; ++band) {
        const size_t outer = band / bands * pass.inner;
        const size_t lane = band % bands * kBand;
        pool(pass, pooling.kind, x + (outer * pass.slide.in) + lane,
             to + (outer * pass.slide.out) + lane, std::min(kBand, pass.inner - lane),
             scratch + (worker * passes.suffix_floats));
      }
    };
    machine.parallel_ranges(pass.outer * bands, grain_for(pass.slide.in * kBand), pool_bands);
    x = to;
  }
}

}  // namespace backplane::cpu
