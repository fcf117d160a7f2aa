// Reads the QuantizeLinear and DequantizeLinear nodes around a float op, which can then run on
// their 8-bit codes. Each `take_` function adds the node that it finds, or changes nothing.
#pragma once

#include <backplane/kit/matcher.hpp>

namespace backplane::plugin {

/// The dtypes of the codes that are matched. Scales and real values are f32.
inline constexpr DTypes kByteDTypes{DType::u8, DType::i8};

/// A tensor that stands for (value - zero_point) * scale. Either of those may be left out.
struct Quantized {
  Value value, scale, zero_point;
};

/// Three adjacent inputs, as DequantizeLinear and the QLinear ops have them.
inline Quantized quantized_input(Node node, size_t first = 0) {
  return {node.input(first), node.input(first + 1), node.input(first + 2)};
}

/// The scale and the zero point, if they are single constants, and the scale is positive. Tensors
/// with equal results and dtypes have codes that mean the same.
inline std::optional<std::pair<float, int>> per_tensor(const Matcher& matcher, const Quantized& q) {
  const float scale = matcher.scalar(q.scale).value_or(0);
  if (scale < 0 || !std::isnormal(scale) || q.scale.dtype() != DType::f32 ||
      !kByteDTypes.contains(q.value.dtype())) {
    return std::nullopt;
  }
  if (!q.zero_point) return std::pair(scale, 0);
  const auto* zero = matcher.call().constant<uint8_t>(q.zero_point);
  if (zero == nullptr || !is_single(q.zero_point)) return std::nullopt;
  return std::pair(scale, q.value.dtype() == DType::i8 ? static_cast<int8_t>(*zero) : int{*zero});
}

/// The per-tensor codes that a DequantizeLinear makes this activation from, for one reader alone.
inline std::optional<Quantized> take_dequantize(const Matcher& matcher, Value x,
                                                std::vector<int32_t>& nodes) {
  const int32_t index = matcher.producer(x);
  if (!matcher.is(index, "DequantizeLinear") || matcher.node(index).foldable() ||
      matcher.sole_reader(x) < 0 || x.dtype() != DType::f32 ||
      !per_tensor(matcher, quantized_input(matcher.node(index)))) {
    return std::nullopt;
  }
  nodes.push_back(index);
  return quantized_input(matcher.node(index));
}

/// The constant codes of these weights, if they have one scale, or one for each index along `axis`.
inline std::optional<Quantized> take_weights(const Matcher& matcher, Value weights, int64_t axis,
                                             std::vector<int32_t>& nodes) {
  const int32_t index = matcher.producer(weights);
  if (!matcher.is(index, "DequantizeLinear") || !matcher.node(index).foldable()) return {};
  const Node node = matcher.node(index);
  const Quantized q = quantized_input(node);
  const int rank = q.value.rank();
  if (!is_fixed(q.value) || !kByteDTypes.contains(q.value.dtype()) ||
      q.scale.dtype() != DType::f32 || node.get_int("block_size") != 0 ||
      !(is_single(q.scale) || from_front(node.get_int("axis"), rank) == from_front(axis, rank))) {
    return std::nullopt;
  }
  nodes.push_back(index);
  return q;
}

/// The per-tensor codes that a QuantizeLinear makes of the chain's end, where it then ends.
inline std::optional<Quantized> take_quantize(const Matcher& matcher, Chain& chain) {
  const auto step = matcher.step(chain, "QuantizeLinear");
  if (!step || step->slot != 0 || chain.end.dtype() != DType::f32) return std::nullopt;
  const Quantized q{step->chain.end, step->node.input(1), step->node.input(2)};
  if (!per_tensor(matcher, q) || step->node.get_int("precision") > BP_F32) return std::nullopt;
  chain = step->chain;
  return q;
}

}  // namespace backplane::plugin
