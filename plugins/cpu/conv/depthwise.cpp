#include <cmath>

#include "conv/method.hpp"
#include "elementwise/loops.hpp"

namespace backplane::cpu {
namespace {

/// The places that are computed at once: few enough to convert while they are in the cache.
size_t piece_of(const Window& window) {
  constexpr size_t kPieceElements = 16384;
  return std::min<size_t>(window.width().out,
                          round_up(ceil_div(kPieceElements, window.channels), kDepthwisePlaces));
}

size_t staged_floats(const Window& window, DType dtype) {
  return dtype == DType::f32 ? 0 : round_up(window.pixels() * window.channels, 16);
}

}  // namespace

Depthwise::Depthwise(const Machine& machine, const Filter& filter)
    : machine_(machine), filter_(filter), weights_(filter.weights.rows * filter.taps) {
  const size_t channels = filter.weights.rows;
  std::vector<float> stored(weights_.size());
  convert(machine, filter.weights.data, filter.weights.dtype, stored.data(), DType::f32,
          stored.size());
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

size_t Depthwise::scratch_bytes(const Window& window) const {
  const size_t spare = filter_.y_dtype == DType::f32 ? 0 : piece_of(window) * window.channels;
  return (staged_floats(window, filter_.x_dtype) + (machine_.workers() * spare)) * sizeof(float);
}

void Depthwise::run_line(const Window& window, const ImageRows& x, size_t line, size_t first,
                         size_t last, void* y, float* spare) const {
  const DType dtype = filter_.y_dtype;
  const Activation& activation = filter_.activation;
  const bool coded = width_of(dtype) == 1;
  const bool clips = activation.kind == Activation::Kind::clip && !coded;
  float* sums = dtype == DType::f32 ? static_cast<float*>(y) : spare;
  conv_loops(machine_).depthwise(
      {&window, x, weights_.data(), filter_.bias.data(),
       clips ? Bounds{activation.alpha, activation.beta} : Bounds{-HUGE_VALF, HUGE_VALF},
       static_cast<int64_t>(line), static_cast<int64_t>(first), static_cast<int64_t>(last), sums});
  const size_t count = (last - first) * window.channels;
  if (activation.kind > Activation::Kind::clip) {
    vector_loop(machine_, "Activation")({{sums}, {1}, sums, count, activation});
  }
  if (coded) return conv_loops(machine_).round_to_codes(filter_.requantization, sums, y, count);
  if (dtype == DType::i32) scalar_loop("Cast", DType::f32, dtype)({{sums}, {1}, y, count, {}});
  if (dtype == DType::bf16) convert(machine_, sums, DType::f32, y, dtype, count);
}

void Depthwise::run(const Window& window, const Operands& operands) const {
  const DType dtype = filter_.x_dtype;
  auto* const staged = reinterpret_cast<float*>(operands.scratch);
  if (dtype != DType::f32) {
    const Loop widen =
        vector_loop(machine_, dtype == DType::bf16 ? "Cast" : "DequantizeLinear", dtype);
    const float one = 1;
    const auto zero_point = static_cast<uint8_t>(operands.zero_point);
    machine_.parallel_ranges(
        window.pixels() * window.channels, grain_for(1), [&](size_t begin, size_t end, size_t) {
          const char* from = static_cast<const char*>(operands.x) + (begin * width_of(dtype));
          widen({{from, &one, &zero_point}, {1, 0, 0}, staged + begin, end - begin, {}});
        });
  }
  const float* x = dtype == DType::f32 ? static_cast<const float*>(operands.x) : staged;
  const size_t height = window.height().out;
  const size_t width = window.width().out;
  const size_t rows = window.height().in;
  const size_t piece = piece_of(window);
  const size_t pixel_bytes = window.channels * width_of(filter_.y_dtype);
  const size_t grain = 2 * grain_for(window.channels * window.taps());
  machine_.parallel_ranges(window.places(), grain, [&](size_t place, size_t end, size_t worker) {
    float* spare = filter_.y_dtype == DType::f32
                       ? nullptr
                       : staged + staged_floats(window, dtype) + (worker * piece * window.channels);
    while (place < end) {
      const size_t line = place / width;
      const size_t first = place % width;
      const size_t count = std::min({piece, width - first, end - place});
      const float* image = x + (line / height * rows * window.width().in * window.channels);
      run_line(window, {image, rows}, line % height, first, first + count,
               static_cast<char*>(operands.y) + (place * pixel_bytes), spare);
      place += count;
    }
  });
}

}  // namespace backplane::cpu
