// GatherBlockQuantized of rows, with blocks along the last axis. Only the rows asked for are
// unpacked.
#include "graph/rewrites/decompositions.hpp"

namespace bp {
namespace {

/// Rows of a table of packed integers, as f32 with a last dimension of `columns`. A u8 table packs
/// elements of `width` bits, low bits first, as the 4-bit dtypes do.
ValueId gather_codes(Builder& b, ValueId table, ValueId rows, int64_t width, int64_t columns) {
  const bool is_signed = b.dtype(table) == DType::i4;
  if (b.dtype(table) != DType::u8) {
    const ConstantPtr stored = b.graph()[table].data;
    // Rows of an odd length start in the middle of a byte.
    if (!stored || columns % 2 != 0) return b.op("Gather", {b.cast(table, DType::f32), rows});
    Shape shape = stored->shape;
    shape.back() /= 2;
    table = b.constant(
        std::make_shared<Constant>(Constant{DType::u8, shape, new_constant_id(), stored->load}));
  }
  ValueId codes = b.op("Gather", {table, rows});
  if (width == 8) return b.cast(codes, DType::f32);
  Shape shifts;
  for (int64_t shift = 0; shift < 8; shift += width) shifts.push_back(shift);
  const ValueId steps = b.constant(constant_from_ints(DType::u8, {std::ssize(shifts)}, shifts));
  const ValueId leading = b.op("Shape", {codes}, {{"end", -1}});
  const int64_t unpacked = b.dims(codes).back().value() * std::ssize(shifts);
  codes = b.op("BitShift", {b.unsqueeze(codes, {-1}), steps}, {{"direction", "RIGHT"}});
  codes = b.op("BitwiseAnd", {codes, b.scalar(DType::u8, (1 << width) - 1)});
  // Flipping the sign bit of a two's-complement number adds half of the range to it.
  if (is_signed) codes = b.op("BitwiseXor", {codes, b.scalar(DType::u8, 8)});
  codes = b.reshape_to(codes, {leading, b.list({unpacked})});
  const ValueId numbers = b.cast(b.slice(codes, -1, 0, columns), DType::f32);
  return is_signed ? b.op("Sub", {numbers, b.scalar(DType::f32, 8)}) : numbers;
}

}  // namespace

ValueIds decompose_block_gather(Builder& b, const Node& node) {
  enum : size_t { kRows = 1, kScales, kZeroPoints };
  const auto shape = b.graph()[node.inputs[kScales]].facts.fixed_shape();
  const ValueId rows = node.inputs[kRows];
  const int64_t rank = b.rank(node.inputs[kScales]);
  if (!shape || rank < 2 || b.rank(rows) < 0 || !b.graph()[node.inputs[0]].facts.fixed_shape() ||
      from_front(node.get_int("gather_axis"), rank) != 0 ||
      from_front(node.get_int("quantize_axis"), rank) != rank - 1) {
    return {};
  }
  ValueId table = node.inputs[0];
  const bool in_bytes = b.dtype(table) == DType::u8;
  const int64_t width = in_bytes ? node.get_int("bits") : 4;
  const int64_t columns = b.dims(node.outputs[0]).back().value();
  if (b.rank(table) > rank) {
    table = b.reshape_to(table, {b.list({shape->at(0), in_bytes ? columns * width / 8 : columns})});
  }
  const auto integer = [&](int64_t number) {
    return b.scalar(DType::i64, static_cast<double>(number));
  };
  const ValueId block_of = b.op("Div", {b.op("Range", {integer(0), integer(columns), integer(1)}),
                                        integer(node.get_int("block_size"))});
  const auto spread = [&](ValueId x) { return b.op("Gather", {x, block_of}, {{"axis", -1}}); };
  ValueId x = gather_codes(b, table, rows, width, columns);
  if (node.input(kZeroPoints) != kAbsent) {
    x = b.op("Sub",
             {x, spread(gather_codes(b, node.inputs[kZeroPoints], rows, width, shape->back()))});
  } else if (in_bytes) {
    x = b.op("Sub", {x, b.scalar(DType::f32, 1 << (width - 1))});
  }
  const ValueId scales = spread(b.op("Gather", {node.inputs[kScales], rows}));
  return {b.op("Mul", {b.cast(x, b.dtype(scales)), scales})};
}

}  // namespace bp
