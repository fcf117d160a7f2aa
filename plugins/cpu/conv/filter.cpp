#include <cmath>

#include "conv/method.hpp"
#include "elementwise/loops.hpp"
#include "reduce/folds.hpp"

namespace backplane::cpu {
namespace {

/// A constant of one element or `count`, as `count` floats.
std::vector<float> read_floats(const bp::Call& call, bp::Value value, size_t count, float absent) {
  std::vector<float> floats(count, absent);
  if (!value) return floats;
  const size_t size = std::min(count, value.size());
  convert(machine_of(call), call.constant(value), value.dtype(), floats.data(), DType::f32, size);
  if (size == 1) floats.assign(count, float{floats[0]});
  return floats;
}

float scale_of(const bp::Call& call, const Quantized& coded) {
  return read_floats(call, coded.scale, 1, 1)[0];
}

float zero_of(const bp::Call& call, const Quantized& coded) {
  return read_floats(call, coded.zero_point, 1, 0)[0];
}

/// Rounding keeps order, so a clip before it only narrows the codes' range.
Bounds bounds_of(const bp::Call& call, const Quantized& coded, const Activation& clip) {
  const float lowest = (coded.value.dtype() == DType::i8 ? INT8_MIN : 0) - zero_of(call, coded);
  const Bounds whole = {lowest, lowest + UINT8_MAX};
  if (!clip) return whole;
  const auto code = [&](float x) {
    return std::fmin(std::fmax(std::nearbyint(x / scale_of(call, coded)), whole.low), whole.high);
  };
  return {code(clip.alpha), code(clip.beta)};
}

Requantization requantization_of(const bp::Call& call, const Convolution& layer) {
  Requantization result;
  result.bounds = bounds_of(call, layer.y, layer.activation);
  result.zero_point = static_cast<int32_t>(zero_of(call, layer.y));
  if (!layer.residual.value) return result;
  result.inner_bounds = bounds_of(call, layer.inner, layer.inner_clip);
  result.inner_factor = scale_of(call, layer.inner) / scale_of(call, layer.y);
  result.residual_factor = scale_of(call, layer.residual) / scale_of(call, layer.y);
  result.residual_offset = -zero_of(call, layer.residual) * result.residual_factor;
  return result;
}

}  // namespace

Filter::Filter(const bp::Call& call, const Convolution& layer)
    : key("conv " + std::to_string(layer.weights.value.raw().constant_id)),
      transposed(layer.transposed),
      groups(call.node(layer.node).get_int("group")),
      taps(elements_in(layer.weights.value, 2)),
      x_dtype(layer.x.value.dtype()),
      y_dtype(layer.y.value.dtype()),
      residual_dtype(layer.residual.value ? layer.residual.value.dtype() : DType::f32),
      activation(layer.activation) {
  const bp::Value stored = layer.weights.value;
  const size_t rows = stored.dim(0);
  const size_t outputs = layer.transposed ? stored.dim(1) * groups : rows;
  const void* data = layer.packs ? call.constant(stored) : stored.data();
  weights = Matrix::dense(data, stored.dtype(), rows, stored.size() / rows);
  if (!layer.packs) {
    key.clear();
    bias.resize(outputs);
    if (!layer.bias) return;
    convert(machine_of(call), layer.bias.data(), layer.bias.dtype(), bias.data(), DType::f32,
            outputs);
    return;
  }
  key += " " + std::to_string(groups);
  for (const int64_t size : stored.shape()) key += " " + std::to_string(size);
  bias = read_floats(call, layer.bias, outputs, 0);
  if (!layer.integer()) return;

  const bp::Value zero_point = layer.weights.zero_point;
  if (zero_point) key += " " + std::to_string(zero_point.raw().constant_id);
  for (const float zero : read_floats(call, zero_point, outputs, 0)) {
    zero_points.push_back(static_cast<int32_t>(zero));
  }
  constexpr float kNearTheBottom = 40;
  small_codes = (!layer.x.zero_point || is_fixed(layer.x.zero_point)) &&
                zero_of(call, layer.x) + (x_dtype == DType::i8 ? 128 : 0) <= kNearTheBottom;
  const double x_scale = scale_of(call, layer.x);
  const double unit = scale_of(call, layer.inner.value ? layer.inner : layer.y);
  const bool counted = layer.bias && layer.bias.dtype() == DType::i32;
  scales = read_floats(call, layer.weights.scale, outputs, 1);
  for (size_t i = 0; i < outputs; ++i) {
    const double scale = x_scale * scales[i] / unit;
    bias[i] = static_cast<float>(counted ? bias[i] * scale : bias[i] / unit);
    scales[i] = static_cast<float>(scale);
  }
  if (layer.y.scale) requantization = requantization_of(call, layer);
}

std::vector<float> Filter::floats(const Machine& machine) const {
  std::vector<float> all(weights.rows * weights.columns);
  convert(machine, weights.data, weights.dtype, all.data(), DType::f32, all.size());
  return all;
}

bool Filter::is_finite(const Machine& machine) const {
  constexpr size_t kPiece = 2048;
  const size_t size = weights.rows * weights.columns;
  float piece[kPiece];
  for (size_t at = 0; at < size; at += kPiece) {
    const size_t count = std::min(kPiece, size - at);
    convert(machine, static_cast<const char*>(weights.data) + (at * width_of(weights.dtype)),
            weights.dtype, piece, DType::f32, count);
    float total = 0;
    fold_rows(machine, Fold::sum, piece, 1, count, &total);
    if (!std::isfinite(total)) return false;
  }
  return true;
}

}  // namespace backplane::cpu
