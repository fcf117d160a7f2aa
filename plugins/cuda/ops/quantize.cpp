// QuantizeLinear, DequantizeLinear and their kin. Between them, a QDQ model computes in floats.
#include <algorithm>

#include "kernels/quantize_params.hpp"
#include "ops/fusion.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

using bp::DType;

constexpr bp::DTypes kSignedCodes{DType::i4, DType::i8, DType::i16};
constexpr bp::DTypes kCodes = kSignedCodes | bp::DTypes{DType::u4, DType::u8, DType::u16};

Codes codes_of(bp::Value value) {
  if (!value) return {};
  return {value.data(), static_cast<int>(bp::bits(value.dtype())),
          kSignedCodes.contains(value.dtype())};
}

/// For a tensor of `shape` with blocks along `axis`, or with a scale for each position along it.
Scales scales_along(bp::Value scale, bp::Value zero, const Shape& shape, size_t axis,
                    int64_t block) {
  const int64_t blocks = block == 0 ? 0 : ((shape[axis] - 1) / block) + 1;
  return {source(scale), codes_of(zero), shape[axis], product(shape, axis + 1), block, blocks};
}

Scales scales_of(const bp::Node& node) {
  const bp::Value x = node.input(0);
  if (node.input(1).size() == 1)
    return {source(node.input(1)), codes_of(node.input(2)), 0, 0, 0, 0};
  return scales_along(node.input(1), node.input(2), shape_of(x),
                      from_front(node.get_int("axis"), x.rank()), node.get_int("block_size"));
}

int64_t quads_in(int64_t count) { return (count + 3) / 4; }

/// A QuantizeLinear, and perhaps a DequantizeLinear of its codes.
class Quantize {
 public:
  static void check(bp::Call& call) {
    if (call.get_int("precision") == BP_F64) bp::refuse("cuda does not divide in f64");
  }

  void run(bp::Call& call) const {
    const bp::Value y = call.output(0);
    const Codes codes = codes_of(y);
    const int low = codes.is_signed ? -(1 << (codes.bits - 1)) : 0;
    QuantizeParams p{};
    p.in = source(call.input(0));
    p.scales = scales_of(call);
    const auto precision = static_cast<bp_dtype>(call.get_int("precision"));
    p.precision = precision != 0 ? precision : type_of(call.input(1));
    p.codes = y.is_output() ? y.data() : nullptr;
    p.bits = codes.bits;
    p.low = static_cast<float>(low);
    p.high = static_cast<float>(low + (1 << codes.bits) - 1);
    if (call.num_nodes() > 1) {
      p.restored = sink(call.node(1).output(0));
      p.restoring = scales_of(call.node(1));
    }
    p.count = static_cast<int64_t>(y.size());
    p.quads = quad_aligned({p.in, {p.restored.data, p.restored.type}}) && is_aligned(p.codes, 4);
    stream_of(call).for_each<Kernel::quantize>(p, quads_in(p.count));
  }
};

void dequantize(bp::Call& call) {
  const bp::Value y = call.output(0);
  const DequantizeParams p{codes_of(call.input(0)), scales_of(call), sink(y),
                           static_cast<int64_t>(y.size()), quad_aligned({source(y)})};
  stream_of(call).for_each<Kernel::dequantize>(p, quads_in(p.count));
}

class DynamicQuantize {
 public:
  size_t specialize(bp::Call& call) const { return call.reserve_scratch(kBlock * sizeof(Bounds)); }

  void run(bp::Call& call, size_t bounds) const {
    constexpr int64_t most_blocks = 2048;
    DynamicQuantizeParams p{};
    p.in = call.input(0).data<float>();
    p.count = static_cast<int64_t>(call.input(0).size());
    const int64_t blocks = std::clamp<int64_t>(quads_in(p.count) / kBlock, 1, most_blocks);
    p.bounds = call.scratch<Bounds>(bounds);
    p.parts = static_cast<int>(std::min<int64_t>(blocks, kBlock));
    p.codes = call.output(0).data<uint8_t>();
    p.scale = call.output(1).data<float>();
    p.zero = call.output(2).data<uint8_t>();
    p.quads = is_aligned(p.in, 4 * sizeof(float)) && is_aligned(p.codes, 4);
    stream_of(call).launch<Kernel::find_bounds>(p, p.parts);
    stream_of(call).launch<Kernel::quantize_dynamically>(p, blocks);
  }
};

void gather_block_quantized(bp::Call& call) {
  const bp::Value data = call.input(0);
  const bp::Value scales = call.input(2);
  const bool in_bytes = data.dtype() == DType::u8;
  const int bits = in_bytes ? static_cast<int>(call.get_int("bits")) : 4;
  const int per_element = in_bytes ? 8 / bits : 1;
  Shape table = shape_of(data);
  if (data.rank() > scales.rank()) table = {table[0], product(table, 1)};
  table.back() *= per_element;
  const size_t axis = from_front(call.get_int("gather_axis"), scales.rank());

  BlockGatherParams p{};
  p.table = codes_of(data);
  p.scales = scales_along(scales, call.input(3), table,
                          from_front(call.get_int("quantize_axis"), scales.rank()),
                          call.get_int("block_size"));
  p.table.bits = p.scales.zero.bits = bits;
  p.indices = source(call.input(1));
  p.out = sink(call.output(0));
  p.count = static_cast<int64_t>(call.output(0).size());
  p.extent = table[axis];
  p.picks = static_cast<int64_t>(call.input(1).size());
  p.inner = product(table, axis + 1);
  if (per_element > 1 && call.input(3)) p.zero_row = call.input(3).dim(-1) * per_element;
  p.usual_zero = in_bytes ? 1 << (bits - 1) : 0;
  p.fault = stream_of(call).fault_word();
  stream_of(call).for_each<Kernel::gather_blocks>(p, p.count);
}

}  // namespace

void declare_quantize(bp::Plugin& plugin) {
  for (const DType scale : {DType::f32, DType::f16, DType::bf16}) {
    const bp::DTypes reals = scale == DType::f32 ? kReals : bp::DTypes{scale};
    plugin.op("DequantizeLinear", kCodes | bp::DTypes{DType::i32}, dequantize)
        .types({scale})
        .types(reals);
    plugin.op<Quantize>("QuantizeLinear", reals).types({scale}).types(kCodes);
  }
  plugin.op<DynamicQuantize>("DynamicQuantizeLinear", {DType::f32});
  plugin.op("GatherBlockQuantized", {DType::u8, DType::i4, DType::u4}, gather_block_quantized)
      .types(kIndices)
      .types(kReals);
}

void group_quantize(Matcher& matcher, int32_t node) {
  if (!matcher.is(node, "QuantizeLinear")) return;
  const bp::Value codes = matcher.node(node).output(0);
  for (const int32_t reader : matcher.readers(codes)) {
    const bp::Node back = matcher.node(reader);
    if (matcher.is(reader, "DequantizeLinear") && back.input(0) == codes &&
        back.input(2) != codes && is_single(back.input(1))) {
      return propose<Quantize>(matcher, {node, reader});
    }
  }
}

}  // namespace bp_cuda
