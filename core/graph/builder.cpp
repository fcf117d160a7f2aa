#include "graph/builder.hpp"

#include <algorithm>

#include "graph/op_table.hpp"
#include "output/text.hpp"

namespace bp {

Setting::Setting(const char* key, float number) : name(key), value(std::vector<float>{number}) {}
Setting::Setting(const char* key, Shape numbers) : name(key), value(std::move(numbers)) {}
Setting::Setting(const char* key, const char* text)
    : name(key), value(std::vector<std::string>{text}) {}
Setting::Setting(const char* key, ConstantPtr tensor) : name(key), value(std::move(tensor)) {}

Node make_node(std::string_view op, ValueIds inputs, size_t outputs, std::string name) {
  Node node;
  node.name = std::move(name);
  node.op = op;
  node.inputs = std::move(inputs);
  node.outputs.resize(outputs);
  return node;
}

void set(Node& node, const Setting& setting) { node.attributes[setting.name] = setting.value; }

Dims Builder::dims(ValueId value) const { return facts(value).shape.value_or(Dims()); }

bool Builder::same_shape(ValueId a, ValueId b) const {
  return rank(a) >= 0 && facts(a).shape == facts(b).shape;
}

std::optional<double> Builder::number(ValueId value) const {
  if (value == kAbsent) return std::nullopt;
  const Facts& known = facts(value);
  if (known.reals && known.reals->size() == 1) return known.reals->front();
  if (!known.ints || known.ints->size() != 1 || !known.ints->front().is_constant()) return {};
  return static_cast<double>(known.ints->front().value());
}

std::optional<Shape> Builder::numbers(ValueId value) const {
  if (value == kAbsent || !facts(value).ints) return std::nullopt;
  Shape elements;
  for (const Dim& element : *facts(value).ints) {
    if (!element.is_constant()) return std::nullopt;
    elements.push_back(element.value());
  }
  return elements;
}

ValueId Builder::op(std::string_view name, ValueIds inputs, Settings settings) {
  return ops(1, name, std::move(inputs), settings)[0];
}

ValueIds Builder::ops(size_t count, std::string_view name, ValueIds inputs, Settings settings) {
  return add(make_node(name, std::move(inputs), count), settings);
}

ValueIds Builder::copy(const Node& node, ValueIds inputs, Settings changes) {
  Node made = make_node(node.op, std::move(inputs), 0, node.name);
  made.outputs = node.outputs;
  made.attributes = node.attributes;
  made.channels_last = node.channels_last;
  made.decomposed = node.decomposed;
  return add(std::move(made), changes);
}

ValueIds Builder::add(Node node, Settings settings) {
  // A node with bodies counts its captures from the end.
  while (node.bodies.empty() && !node.inputs.empty() && node.inputs.back() == kAbsent) {
    node.inputs.pop_back();
  }
  for (const Setting& setting : settings) set(node, setting);
  declare(node);
  return place(std::move(node));
}

void Builder::declare(Node& node) {
  if (node.name.empty()) node.name = concat(stem_, "/", node.op, "_", graph_.values.size());
  for (ValueId& output : node.outputs) {
    if (output != kAbsent) output = graph_.add_value(concat(stem_, ":", graph_.values.size()));
  }
  complete(node);
}

ValueId Builder::constant(ConstantPtr data) {
  return graph_.add_constant(concat(stem_, ":", graph_.values.size()), std::move(data));
}

ValueId Builder::scalar(DType dtype, double value) {
  return constant(constant_from_reals(dtype, {}, {&value, 1}));
}

ValueId Builder::scalar_like(double value, ValueId like) {
  if (like != kAbsent && contains(kFloats | kIntegers, dtype(like)))
    return scalar(dtype(like), value);
  return op("CastLike", {scalar(DType::f32, value), like});
}

ValueId Builder::index(int64_t value) {
  return constant(constant_from_ints(DType::i64, {}, {&value, 1}));
}

ValueId Builder::list(const Shape& elements) {
  return constant(constant_from_ints(DType::i64, {std::ssize(elements)}, elements));
}

ValueId Builder::filled(ValueId shape, DType dtype, double value) {
  return op("ConstantOfShape", {shape}, {{"value", constant_from_reals(dtype, {1}, {&value, 1})}});
}

ValueId Builder::cast(ValueId value, DType to) {
  if (value != kAbsent && dtype(value) == to) return value;
  return op("Cast", {value}, {{"to", static_cast<int64_t>(to)}});
}

ValueId Builder::plus(ValueId value, ValueId term) {
  return term == kAbsent ? value : op("Add", {value, term});
}

ValueId Builder::slice(ValueId value, int64_t axis, int64_t start, int64_t end, int64_t step) {
  return op("Slice", {value, list({start}), list({end}), list({axis}), list({step})});
}

ValueId Builder::unsqueeze(ValueId value, const Shape& axes) {
  return op("Unsqueeze", {value, list(axes)});
}

ValueId Builder::concatenate(ValueIds parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : op("Concat", std::move(parts), {{"axis", axis}});
}

ValueId Builder::reshape_to(ValueId value, ValueIds extents) {
  return op("Reshape", {value, concatenate(std::move(extents))}, {{"allowzero", 1}});
}

ValueId Builder::range(ValueId end) { return op("Range", {index(0), end, index(1)}); }

ValueId Builder::extent(ValueId value, int64_t axis) {
  if (rank(value) > 0) {
    axis = from_front(axis, rank(value));
    if (const Dim dim = dims(value)[axis]; dim.is_constant()) return list({dim.value()});
  }
  return op("Shape", {value}, {{"start", axis}, {"end", axis == -1 ? INT64_MAX : axis + 1}});
}

Shape axis_range(int64_t first, int64_t end) {
  Shape axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::find(ops.begin(), ops.end(), op) != ops.end();
}

}  // namespace bp
