#include "graph/rewrites/builder.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "graph/op_table.hpp"

namespace bp {

Setting::Setting(const char* key, int64_t number) : name(key), value(Shape{number}) {}
Setting::Setting(const char* key, float number) : name(key), value(std::vector<float>{number}) {}
Setting::Setting(const char* key, Shape numbers) : name(key), value(std::move(numbers)) {}
Setting::Setting(const char* key, const char* text)
    : name(key), value(std::vector<std::string>{text}) {}
Setting::Setting(const char* key, ConstantPtr tensor) : name(key), value(std::move(tensor)) {}

Dims Builder::dims(ValueId value) const { return graph_[value].facts.shape.value_or(Dims()); }

bool Builder::same_shape(ValueId a, ValueId b) const {
  return rank(a) >= 0 && graph_[a].facts.shape == graph_[b].facts.shape;
}

std::optional<double> Builder::number(ValueId value) const {
  if (value == kAbsent) return std::nullopt;
  const Facts& facts = graph_[value].facts;
  if (facts.reals && facts.reals->size() == 1) return facts.reals->front();
  if (!facts.ints || facts.ints->size() != 1 || !facts.ints->front().is_constant()) return {};
  return static_cast<double>(facts.ints->front().value());
}

std::optional<Shape> Builder::numbers(ValueId value) const {
  if (value == kAbsent || !graph_[value].facts.ints) return std::nullopt;
  Shape elements;
  for (const Dim& element : *graph_[value].facts.ints) {
    if (!element.is_constant()) return std::nullopt;
    elements.push_back(element.value());
  }
  return elements;
}

ValueId Builder::op(std::string_view name, ValueIds inputs, Settings settings) {
  return ops(1, name, std::move(inputs), settings)[0];
}

ValueIds Builder::ops(size_t count, std::string_view name, ValueIds inputs, Settings settings) {
  Node node;
  node.name = concat(stem_, "/", name, "_", graph_.values.size());
  node.op = name;
  node.inputs = std::move(inputs);
  node.outputs.resize(count);
  return finish(std::move(node), settings);
}

ValueIds Builder::copy(const Node& node, ValueIds inputs, Settings changes) {
  Node made;
  made.name = node.name;
  made.op = node.op;
  made.inputs = std::move(inputs);
  made.outputs = node.outputs;
  made.attributes = node.attributes;
  made.channels_last = node.channels_last;
  made.decomposed = node.decomposed;
  return finish(std::move(made), changes);
}

ValueIds Builder::finish(Node node, Settings settings) {
  while (!node.inputs.empty() && node.inputs.back() == kAbsent) node.inputs.pop_back();
  for (const Setting& setting : settings) node.attributes[setting.name] = setting.value;
  for (ValueId& output : node.outputs) {
    if (output != kAbsent) output = graph_.add_value(concat(stem_, ":", graph_.values.size()));
  }
  complete(node);
  return place(std::move(node));
}

ValueId Builder::constant(ConstantPtr data) {
  return graph_.add_constant(concat(stem_, ":", graph_.values.size()), std::move(data));
}

ValueId Builder::scalar(DType dtype, double value) {
  return constant(constant_from_reals(dtype, {}, {&value, 1}));
}

ValueId Builder::list(const Shape& elements) {
  return constant(constant_from_ints(DType::i64, {std::ssize(elements)}, elements));
}

ValueId Builder::filled(ValueId shape, DType dtype, double value) {
  return op("ConstantOfShape", {shape}, {{"value", constant_from_reals(dtype, {1}, {&value, 1})}});
}

ValueId Builder::cast(ValueId value, DType to) {
  return dtype(value) == to ? value : op("Cast", {value}, {{"to", static_cast<int64_t>(to)}});
}

ValueId Builder::slice(ValueId value, int64_t axis, int64_t start, int64_t end, int64_t step) {
  return op("Slice", {value, list({start}), list({end}), list({axis}), list({step})});
}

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
