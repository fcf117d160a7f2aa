#include "matmul/packed_layer.hpp"

#include <algorithm>
#include <cmath>

#include "matmul/blocks.hpp"

namespace backplane::cpu {
namespace {

const void* read(const bp::Call& call, bp::Value constant) {
  const void* bytes = call.constant(constant);
  if (bytes == nullptr) bp::refuse("a weight is not known when the program is made");
  return bytes;
}

int nibble(const void* bytes, size_t index) {
  return (static_cast<const uint8_t*>(bytes)[index / 2] >> (index % 2 * 4)) & 15;
}

/// The elements of a constant of floats or small integers. One zero if it was left out.
std::vector<float> floats_of(const bp::Call& call, bp::Value constant) {
  if (!constant) return {0};
  const void* bytes = read(call, constant);
  std::vector<float> values(constant.size());
  if (bp::bits(constant.dtype()) == 4) {
    const int sign = constant.dtype() == DType::i4 ? 8 : 0;
    for (size_t i = 0; i < values.size(); ++i) values[i] = (nibble(bytes, i) ^ sign) - sign;
  } else {
    block_ops(machine_of(call))
        .gather(Matrix::dense(bytes, constant.dtype(), 1, values.size()), values.data(), 0);
  }
  return values;
}

/// The same with a single element repeated for each column.
std::vector<float> row_of(const bp::Call& call, bp::Value constant, size_t columns) {
  std::vector<float> values = floats_of(call, constant);
  const float first = values[0];
  values.resize(columns, first);
  return values;
}

std::string key_of(const Layer& layer, std::initializer_list<bp::Value> parameters = {},
                   size_t group = 0) {
  std::string key = layer.transposed ? "transposed" : "";
  const auto add = [&](uint64_t number) { key += " " + std::to_string(number); };
  add(layer.depth);
  add(layer.columns);
  add(group);
  add(layer.weights.raw().constant_id);
  add(layer.weights.raw().dtype);
  for (const bp::Value value : parameters) add(value ? value.raw().constant_id : 0);
  return key;
}

Matrix matrix_of(const bp::Call& call, const Layer& layer) {
  const bp::Value weights = layer.weights;
  const Matrix stored =
      Matrix::dense(read(call, weights), weights.dtype(), weights.dim(0), weights.dim(1));
  return layer.transposed ? stored.transposed() : stored;
}

Panels pack_plain(const bp::Call& call, const Layer& layer, DType computed) {
  Format format = Format::f32;
  if (layer.weights.dtype() == DType::f16) format = Format::f16;
  if (layer.weights.dtype() == DType::bf16) format = Format::bf16;
  if (computed == DType::bf16) format = Format::bf16_pairs;
  return pack_floats(machine_of(call), matrix_of(call, layer), format, key_of(layer));
}

Panels pack_exact(const bp::Call& call, const Layer& layer, bp::Value zero_points,
                  const Panels* sibling) {
  const std::vector<float> zeros = row_of(call, zero_points, layer.columns);
  return pack_integers(machine_of(call), matrix_of(call, layer), {zeros.begin(), zeros.end()},
                       key_of(layer, {zero_points}), sibling);
}

/// ONNX's 4-bit elements, regrouped with two rows in each byte and made unsigned.
std::vector<uint8_t> pair_rows(const bp::Call& call, const Layer& layer) {
  const void* bytes = read(call, layer.weights);
  const int sign = layer.weights.dtype() == DType::i4 ? 8 : 0;
  std::vector<uint8_t> pairs(ceil_div(layer.depth, 2) * layer.columns);
  for (size_t row = 0; row < layer.depth; ++row) {
    for (size_t column = 0; column < layer.columns; ++column) {
      const size_t at =
          layer.transposed ? (column * layer.depth) + row : (row * layer.columns) + column;
      pairs[(row / 2 * layer.columns) + column] |= (nibble(bytes, at) ^ sign) << (row % 2 * 4);
    }
  }
  return pairs;
}

Panels pack_dequantized(const bp::Call& call, const Layer& layer) {
  const bp::Node node = call.node(layer.dequantize);
  const std::vector<float> scales = floats_of(call, node.input(1));
  std::vector<float> zeros = floats_of(call, node.input(2));
  QuantizedMatrix b;
  b.depth = layer.depth;
  b.group = scales.size() == 1 ? 0 : node.get_int("block_size");
  if (b.group == 0) b.group = round_up(layer.depth, 2);
  const size_t groups = ceil_div(b.depth, b.group);
  const auto grid = [&](const std::vector<float>& values) {
    if (values.size() == 1) return Matrix{values.data(), DType::f32, groups, layer.columns, 0, 0};
    return layer.transposed
               ? Matrix::dense(values.data(), DType::f32, layer.columns, groups).transposed()
               : Matrix::dense(values.data(), DType::f32, groups, layer.columns);
  };
  b.scales = grid(scales);
  b.zero_points = grid(zeros);
  b.nibbles = bp::bits(layer.weights.dtype()) == 4;
  const std::vector<uint8_t> pairs = b.nibbles ? pair_rows(call, layer) : std::vector<uint8_t>();
  b.codes = b.nibbles ? Matrix::dense(pairs.data(), DType::u8, ceil_div(b.depth, 2), layer.columns)
                      : matrix_of(call, layer);
  if (layer.weights.dtype() == DType::i4) {
    for (float& zero : zeros) zero += 8;
  }
  return pack_quantized(machine_of(call), b,
                        key_of(layer, {node.input(1), node.input(2)}, b.group));
}

/// MatMulNBits keeps each column's codes, scales and zero points together.
Panels pack_blocks(const bp::Call& call, const Layer& layer) {
  const bp::Node node = call.node(layer.product);
  QuantizedMatrix b;
  b.nibbles = node.get_int("bits") == 4;
  b.depth = layer.depth;
  b.group = node.get_int("block_size");
  const size_t groups = ceil_div(b.depth, b.group);
  const size_t per_byte = b.nibbles ? 2 : 1;
  b.codes = {read(call, layer.weights),  DType::u8, ceil_div(b.depth, per_byte), layer.columns, 1,
             groups * b.group / per_byte};
  const std::vector<float> scales = floats_of(call, node.input(2));
  std::vector<float> zeros(scales.size(), b.nibbles ? 8 : 128);
  if (node.input(3) && b.nibbles && node.input(3).dtype() == DType::u8) {
    const void* packed = read(call, node.input(3));
    for (size_t i = 0; i < zeros.size(); ++i) {
      zeros[i] = nibble(packed, (i / groups * round_up(groups, 2)) + (i % groups));
    }
  } else if (node.input(3)) {
    zeros = floats_of(call, node.input(3));
  }
  b.scales = Matrix::dense(scales.data(), DType::f32, layer.columns, groups).transposed();
  b.zero_points = Matrix::dense(zeros.data(), DType::f32, layer.columns, groups).transposed();
  return pack_quantized(machine_of(call), b,
                        "blocks" + key_of(layer, {node.input(2), node.input(3)}, b.group));
}

}  // namespace

PackedLayer pack_layer(const Matcher& matcher, const Layer& layer, bool integers,
                       const Panels* sibling) {
  const bp::Call& call = matcher.call();
  const bp::Node product = matcher.node(layer.product);
  PackedLayer packed;
  if (layer.input_block != 0) {
    packed.blocks = pack_block_weights(call, block_source(product));
    packed.panels.depth = layer.depth;
    packed.panels.columns = layer.columns;
  } else if (product.op() == "MatMulNBits") {
    packed.panels = pack_blocks(call, layer);
  } else if (layer.coded) {
    packed.panels = pack_exact(call, layer, layer.weight_zero_points, sibling);
    if (layer.weight_scales) packed.scales = row_of(call, layer.weight_scales, layer.columns);
  } else if (layer.dequantize < 0) {
    packed.panels = pack_plain(call, layer, product.input(0).dtype());
  } else if (integers) {
    packed.panels = pack_exact(call, layer, matcher.node(layer.dequantize).input(2), sibling);
    packed.scales = row_of(call, matcher.node(layer.dequantize).input(1), layer.columns);
  } else {
    packed.panels = pack_dequantized(call, layer);
  }
  for (const auto& [constant, factor] : layer.biases) {
    const std::vector<float> row = row_of(call, constant, layer.columns);
    packed.bias.resize(layer.columns);
    for (size_t i = 0; i < row.size(); ++i) packed.bias[i] += factor * row[i];
  }
  if (layer.gains) {
    const std::vector<float> gains = row_of(call, layer.gains, layer.columns);
    packed.scales.resize(layer.columns, 1);
    for (size_t i = 0; i < packed.scales.size(); ++i) packed.scales[i] *= gains[i];
    for (size_t i = 0; i < packed.bias.size(); ++i) packed.bias[i] *= gains[i];
    // An infinite gain cannot be shared out over a sum, whose terms may have opposite signs.
    const auto finite = [](float x) { return std::isfinite(x); };
    if (!std::ranges::all_of(packed.scales, finite) || !std::ranges::all_of(packed.bias, finite)) {
      bp::refuse("a gain or its product with the bias is not finite");
    }
  }
  return packed;
}

}  // namespace backplane::cpu
