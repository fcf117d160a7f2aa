#include "recurrent/weights.hpp"

namespace backplane::cpu {
namespace {

enum Input : size_t { kW = 1, kR };

}  // namespace

RecurrentWeights float_weights(const Machine& machine, bp::Node node, size_t direction,
                               const void* w, const void* r, bool packs) {
  const auto some = [&](size_t input, const void* data, size_t first, size_t count) {
    const bp::Value value = node.input(input);
    first += direction * value.dim(1);
    const Matrix all = Matrix::dense(data, DType::f32, value.dim(0) * value.dim(1), value.dim(2));
    const Matrix b = all.block(first, 0, count, all.columns).transposed();
    if (!packs) return RecurrentMatrix{unpacked(b), {}};
    std::string key = "recurrent";
    for (const size_t part : {size_t{value.raw().constant_id}, first, count, all.columns}) {
      key += " " + std::to_string(part);
    }
    return RecurrentMatrix{pack_floats(machine, b, Format::f32, key), {}};
  };
  const size_t width = node.input(kR).dim(1);
  const size_t apart = node.op() == "GRU" ? width / 3 : 0;
  return {some(kW, w, 0, width), some(kR, r, 0, width - apart),
          apart == 0 ? RecurrentMatrix() : some(kR, r, width - apart, apart)};
}

std::optional<Quantized> coded_weights(const Matcher& matcher, bp::Value weights) {
  // Deeper sums of 8-bit products could overflow 32 bits.
  constexpr int64_t kDeepest = 1 << 15;
  const int32_t maker = matcher.producer(weights);
  if (!matcher.is(maker, "DequantizeLinear") || !matcher.node(maker).foldable()) return {};
  const Quantized coded = quantized_input(matcher.node(maker));
  const Shape rows = {weights.dim(0), weights.dim(1), 1};
  const auto has_rows = [&](bp::Value value) { return is_fixed(value) && shape_of(value) == rows; };
  const bool fits = is_fixed(coded.value) && bp::kByteDTypes.contains(coded.value.dtype()) &&
                    weights.size() != 0 && weights.dim(2) <= kDeepest && has_rows(coded.scale) &&
                    coded.scale.dtype() == DType::f32 && has_rows(coded.zero_point);
  return fits ? std::optional(coded) : std::nullopt;
}

RecurrentMatrix pack_coded_weights(const bp::Call& call, const Quantized& weights,
                                   size_t direction) {
  const bp::Value codes = weights.value;
  const size_t rows = codes.dim(1);
  const size_t first = direction * rows;
  const Matrix all =
      Matrix::dense(call.constant(codes), codes.dtype(), codes.dim(0) * rows, codes.dim(2));
  std::vector<int32_t> zero_points;
  for (const uint8_t zero : std::span(call.constant<uint8_t>(weights.zero_point) + first, rows)) {
    zero_points.push_back(codes.dtype() == DType::i8 ? static_cast<int8_t>(zero) : zero);
  }
  std::string key = "recurrent codes " + std::to_string(direction);
  for (const bp::Value value : {codes, weights.zero_point}) {
    key += " " + std::to_string(value.raw().constant_id);
  }
  const float* scales = call.constant<float>(weights.scale) + first;
  return {pack_integers(machine_of(call), all.block(first, 0, rows, all.columns).transposed(),
                        zero_points, key, nullptr),
          {scales, scales + rows}};
}

}  // namespace backplane::cpu
