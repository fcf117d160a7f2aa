#include "graph/graph.hpp"

#include "base/error.hpp"

namespace bp {
namespace {

template <class T>
std::span<const T> list(const Node& node, std::string_view name) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return {};
  const auto* values = std::get_if<std::vector<T>>(&found->second);
  return values == nullptr ? std::span<const T>() : *values;
}

Facts constant_facts(const Constant& data) {
  if (element_count(data.shape) <= kSmallTensor) {
    try {
      return tensor_facts(data.dtype, data.shape, data.load().data);
    } catch (const Error& error) {
      // Planning works without the weights' file. A program reports that it is missing.
      if (error.status() != BP_UNAVAILABLE) throw;
    }
  }
  return tensor_facts(data.dtype, data.shape);
}

}  // namespace

std::optional<Shape> Facts::fixed_shape() const {
  if (!shape) return std::nullopt;
  Shape fixed;
  fixed.reserve(shape->size());
  for (const Dim& dim : *shape) {
    if (!dim.is_constant()) return std::nullopt;
    fixed.push_back(dim.value());
  }
  return fixed;
}

Facts tensor_facts(DType dtype, std::span<const int64_t> shape) {
  Facts facts;
  facts.dtype = dtype;
  facts.shape.emplace(shape.begin(), shape.end());
  return facts;
}

Facts tensor_facts(DType dtype, std::span<const int64_t> shape, const void* bytes) {
  Facts facts = tensor_facts(dtype, shape);
  const size_t count = element_count(shape);
  if (contains(kFloats, dtype)) {
    auto& reals = facts.reals.emplace(count);
    for (size_t i = 0; i < count; ++i) reals[i] = load_real(dtype, bytes, i);
  } else if (contains(kIntegers | bit(DType::boolean), dtype)) {
    auto& ints = facts.ints.emplace(count);
    for (size_t i = 0; i < count; ++i) ints[i] = load_int(dtype, bytes, i);
  }
  return facts;
}

std::span<const int64_t> Node::get_ints(std::string_view attribute) const {
  return list<int64_t>(*this, attribute);
}

std::span<const float> Node::get_floats(std::string_view attribute) const {
  return list<float>(*this, attribute);
}

int64_t Node::get_int(std::string_view attribute, int64_t absent) const {
  const auto values = get_ints(attribute);
  return values.empty() ? absent : values[0];
}

float Node::get_float(std::string_view attribute, float absent) const {
  const auto values = get_floats(attribute);
  return values.empty() ? absent : values[0];
}

std::string_view Node::get_string(std::string_view attribute, std::string_view absent) const {
  const auto values = list<std::string>(*this, attribute);
  return values.empty() ? absent : values[0];
}

ValueId Graph::add_value(std::string name, Facts facts) {
  values.push_back({std::move(name), std::move(facts), nullptr, false});
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::add_constant(std::string name, ConstantPtr data) {
  Facts facts = constant_facts(*data);
  values.push_back({std::move(name), std::move(facts), std::move(data), true});
  return static_cast<ValueId>(values.size() - 1);
}

Uses::Uses(const Graph& graph)
    : producer(graph.values.size(), -1),
      readers(graph.values.size()),
      is_output(graph.values.size()) {
  for (int32_t index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueId input : graph.nodes[index].inputs) {
      if (input != kAbsent) readers[input].push_back(index);
    }
    for (const ValueId output : graph.nodes[index].outputs) {
      if (output != kAbsent) producer[output] = index;
    }
  }
  for (const ValueId output : graph.outputs) is_output[output] = true;
}

}  // namespace bp
