// Ops that place elements by their position alone, and those that make them from nothing.
#include <backplane/kit/blocks.hpp>

#include "families.hpp"
#include "movement/codes.hpp"

namespace backplane::cpu {
namespace {

constexpr int64_t kZero = 0;

template <Strided (*kSource)(const bp::Node&)>
struct Rearrange {
  StridedCopy specialize(bp::Call& call) const {
    return {kSource(call), width_of(call.input(0).dtype())};
  }

  void run(bp::Call& call, const StridedCopy& copy) const {
    copy.run(machine_of(call), call.input(0).data(), call.output(0).data());
  }
};

/// Negative pads crop first, and the rest is repeated from what remains.
Shape pad_sources(int64_t in, int64_t out, int64_t before, std::string_view mode) {
  const int64_t first = std::max<int64_t>(0, -before);
  const int64_t size = std::min(in, out - before) - first;
  const bool constant = mode == "constant";
  if (size <= 0 && !constant) bp::invalid("only mode 'constant' can pad an empty axis");
  const bool clamps = mode == "edge" || size == 1;
  const int64_t period = mode == "wrap" ? size : 2 * (size - 1);
  Shape table(out);
  for (int64_t i = 0; i < out; ++i) {
    int64_t at = i - before - first;
    if (constant) {
      table[i] = at >= 0 && at < size ? first + at : MappedCopy::kFilled;
      continue;
    }
    at = clamps ? std::clamp<int64_t>(at, 0, size - 1) : ((at % period) + period) % period;
    table[i] = first + (at < size ? at : period - at);
  }
  return table;
}

struct Pad {
  MappedCopy specialize(bp::Call& call) const {
    return pad_copy(call, width_of(call.input(0).dtype()));
  }

  void run(bp::Call& call, const MappedCopy& copy) const {
    const bp::Value filler = call.input(2);
    copy.run(machine_of(call), call.input(0).data(), call.output(0).data(),
             filler && filler.size() != 0 ? filler.data() : &kZero);
  }
};

void constant_of_shape(bp::Call& call) {
  const bp::Value y = call.output(0);
  const bp_attribute* value = call.attribute("value");
  const void* element = &kZero;
  if (value != nullptr) element = static_cast<char*>(value->tensor->buffer) + value->tensor->offset;
  fill_elements(y.data(), element, width_of(y.dtype()), y.size());
}

/// `Wide` is what the elements are computed in.
template <class T, class Wide>
void count_up(const bp::Call& call) {
  const auto start = static_cast<Wide>(call.input<T>(0)[0]);
  const auto step = static_cast<Wide>(call.input<T>(2)[0]);
  const auto y = call.output<T>(0);
  for (size_t i = 0; i < y.size(); ++i) {
    y[i] = static_cast<T>(start + (static_cast<Wide>(i) * step));
  }
}

void range(bp::Call& call) {
  switch (call.output(0).dtype()) {
    case DType::f32: return count_up<float, double>(call);
    case DType::i32: return count_up<int32_t, uint64_t>(call);
    default: return count_up<int64_t, uint64_t>(call);
  }
}

void trilu(bp::Call& call) {
  const bp::Value y = call.output(0);
  const int64_t rows = y.dim(-2);
  const int64_t columns = y.dim(-1);
  const int64_t k = call.input(1) ? std::clamp(call.input<int64_t>(1)[0], -rows, columns) : 0;
  const bool upper = call.get_int("upper") != 0;
  const size_t width = width_of(y.dtype());
  for (int64_t line = 0; line < static_cast<int64_t>(y.size()) / columns; ++line) {
    const size_t edge = std::clamp<int64_t>((line % rows) + k + (upper ? 0 : 1), 0, columns);
    const size_t start = line * columns * width;
    std::memcpy(y.data<char>() + start, call.input(0).data<char>() + start, columns * width);
    std::memset(y.data<char>() + start + (upper ? 0 : edge * width), 0,
                (upper ? edge : columns - edge) * width);
  }
}

}  // namespace

MappedCopy pad_copy(const bp::Node& node, size_t width) {
  const bp::Value x = node.input(0);
  const bp::Value y = node.output(0);
  if (y.size() == 0) return {};
  const Shape pads = ints_in(node.input(1));
  const Shape axes = ints_in(node.input(3));
  Shape before(x.rank());
  for (size_t i = 0; i < pads.size() / 2; ++i) {
    before[axes.empty() ? i : from_front(axes[i], x.rank())] = pads[i];
  }
  std::vector<Shape> tables;
  for (int axis = 0; axis < x.rank(); ++axis) {
    tables.push_back(pad_sources(x.dim(axis), y.dim(axis), before[axis], node.get_string("mode")));
  }
  return {shape_of(x), std::move(tables), width};
}

void declare_rearrangements(bp::Plugin& plugin) {
  for (const char* op : {"Expand", "Slice", "Tile", "Transpose"}) {
    plugin.op<Rearrange<bp::strided_source>>(op, kMovable);
  }
  plugin.op<Rearrange<bp::block_source>>("DepthToSpace", kMovable);
  plugin.op<Rearrange<bp::block_source>>("SpaceToDepth", kMovable);
  plugin.op<Pad>("Pad", kMovable);
  plugin.op("ConstantOfShape", kMovable, constant_of_shape);
  plugin.op("Range", {DType::f32, DType::i32, DType::i64}, range);
  plugin.op("Trilu", kMovable, trilu);
}

}  // namespace backplane::cpu
