// Depthwise convolution, a line at a time. x and y: [pixel][channel]. Weights: [tap][channel], f32.
// Taps on padding are skipped, so the weights must be finite.
#include <cmath>

#include "conv/method.hpp"

namespace backplane::cpu {
namespace {

/// The places that are computed at once: few enough to convert while they are in the cache.
size_t piece_of(const Window& window) {
  constexpr size_t kPieceElements = 16384;
  return std::min<size_t>(window.width().out,
                          round_up(ceil_div(kPieceElements, window.channels), kDepthwisePlaces));
}

/// An input that is not f32 is widened into a ring of the rows under the window.
size_t ring_rows(const Window& window) {
  return std::min(window.height().span(), window.height().in);
}

size_t staged_floats(const Window& window, DType dtype) {
  const size_t floats = ring_rows(window) * window.width().in * window.channels;
  return dtype == DType::f32 ? 0 : round_up(floats, kCacheLine / sizeof(float));
}

}  // namespace

Depthwise::Depthwise(const Machine& machine, const Filter& filter)
    : machine_(machine), filter_(filter), weights_(filter.weights.rows * filter.taps) {
  if (filter.x_dtype != DType::f32) {
    widen_ = vector_loop(machine, filter.x_dtype == DType::bf16 ? "Cast" : "DequantizeLinear",
                         filter.x_dtype);
  }
  const size_t channels = filter.weights.rows;
  const std::vector<float> stored = filter.floats(machine);
  for (size_t channel = 0; channel < channels; ++channel) {
    for (size_t tap = 0; tap < filter.taps; ++tap) {
      float weight = stored[(channel * filter.taps) + tap];
      if (!filter.scales.empty()) {
        weight =
            (weight - static_cast<float>(filter.zero_points[channel])) * filter.scales[channel];
      }
      weights_[(tap * channels) + channel] = weight;
    }
  }
}

bool Depthwise::stays_coded(const Window& window) const {
  return width_of(filter_.x_dtype) == 1 && width_of(filter_.y_dtype) == 1 &&
         conv_loops(machine_).reads_codes(window);
}

size_t Depthwise::worker_floats(const Window& window) const {
  if (stays_coded(window)) return 0;
  const size_t spare = filter_.y_dtype == DType::f32 ? 0 : piece_of(window) * window.channels;
  return staged_floats(window, filter_.x_dtype) + round_up(spare, kCacheLine / sizeof(float));
}

size_t Depthwise::scratch_bytes(const Window& window) const {
  return machine_.workers() * worker_floats(window) * sizeof(float);
}

void Depthwise::run_line(const Window& window, const ImageRows& x, size_t line, size_t first,
                         size_t last, void* y, float* spare) const {
  const DType dtype = filter_.y_dtype;
  const Activation& activation = filter_.activation;
  const bool coded = width_of(dtype) == 1;
  const bool clips = activation.kind == Activation::Kind::clip && !coded;
  void* sums = dtype == DType::f32 || x.dtype != DType::f32 ? y : spare;
  conv_loops(machine_).depthwise(
      {&window, x, weights_.data(), filter_.bias.data(),
       clips ? Bounds{activation.alpha, activation.beta} : Bounds{-HUGE_VALF, HUGE_VALF},
       static_cast<int64_t>(line), static_cast<int64_t>(first), static_cast<int64_t>(last), sums,
       &filter_.requantization});
  if (x.dtype != DType::f32) return;
  const size_t count = (last - first) * window.channels;
  if (activation.kind > Activation::Kind::clip) {
    vector_loop(machine_, "Activation")({{sums}, {1}, sums, count, activation});
  }
  if (coded) return conv_loops(machine_).round_to_codes(filter_.requantization, spare, y, count);
  if (dtype == DType::i32) scalar_loop("Cast", DType::f32, dtype)({{sums}, {1}, y, count, {}});
  if (dtype == DType::bf16) convert(machine_, sums, DType::f32, y, dtype, count);
}

void Depthwise::stage(const Window& window, const Operands& operands, size_t row,
                      WindowAxis::Range pixels, float* ring) const {
  const DType dtype = filter_.x_dtype;
  const size_t width = window.width().in;
  const size_t own = row % window.height().in % ring_rows(window);
  const float one = 1;
  const auto zero_point = static_cast<uint8_t>(operands.zero_point);
  const char* from = static_cast<const char*>(operands.x) +
                     (((row * width) + pixels.first) * window.channels * width_of(dtype));
  float* to = ring + (((own * width) + pixels.first) * window.channels);
  if (pixels.first >= pixels.last) return;
  widen_({{from, &one, &zero_point},
          {1, 0, 0},
          to,
          (pixels.last - pixels.first) * window.channels,
          {}});
}

void Depthwise::run_places(const Window& window, const Operands& operands, size_t place, size_t end,
                           float* scratch) const {
  const WindowAxis& height = window.height();
  const WindowAxis& width = window.width();
  const size_t pixel_bytes = window.channels * width_of(filter_.y_dtype);
  const bool in_place = widen_ == nullptr || stays_coded(window);
  const size_t row_bytes = width.in * window.channels * width_of(filter_.x_dtype);
  float* const spare = scratch + (in_place ? 0 : staged_floats(window, filter_.x_dtype));
  // Rows count through the whole batch.
  for (int64_t staged = 0, count = 0; place < end; place += count) {
    const int64_t line = place / width.out % height.out;
    const int64_t top = place / width.out / height.out * height.in;
    const int64_t first = place % width.out;
    count =
        std::min<size_t>({piece_of(window), static_cast<size_t>(width.out - first), end - place});
    ImageRows rows{scratch, ring_rows(window)};
    if (in_place) {
      rows = {static_cast<const char*>(operands.x) + (top * row_bytes),
              static_cast<size_t>(height.in), filter_.x_dtype, operands.zero_point};
    } else {
      // A row that only one line reads is widened a piece at a time.
      const bool shared = height.kernel > 1;
      const WindowAxis::Range across =
          shared ? WindowAxis::Range{0, width.in} : width.reach(first, first + count);
      const WindowAxis::Range down = height.reach(line, line + 1);
      for (staged = std::max(shared ? staged : 0, top + down.first); staged < top + down.last;
           ++staged) {
        stage(window, operands, staged, across, scratch);
      }
    }
    run_line(window, rows, line, first, first + count,
             static_cast<char*>(operands.y) + (place * pixel_bytes), spare);
  }
}

void Depthwise::run(const Window& window, const Operands& operands) const {
  const size_t grain = 2 * grain_for(window.channels * window.taps());
  machine_.parallel_ranges(window.places(), grain, [&](size_t place, size_t end, size_t worker) {
    run_places(window, operands, place, end,
               reinterpret_cast<float*>(operands.scratch) + (worker * worker_floats(window)));
  });
}

}  // namespace backplane::cpu
