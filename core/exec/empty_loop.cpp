#include "exec/empty_loop.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "graph/infer.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

Facts facts_of(const Tensor& tensor, Streams& streams) {
  if (element_count(tensor.shape) > kSmallTensor) return tensor_facts(tensor.dtype, tensor.shape);
  return tensor_facts(tensor.dtype, tensor.shape, streams.read(tensor).buffer->address().buffer);
}

/// The facts of each value on a first trip. Those that cannot be worked out stay as planned.
std::vector<Facts> first_trip(const Graph& body, std::span<const Slot> inputs, Streams& streams) {
  std::vector<Facts> facts;
  for (const Value& value : body.values) facts.push_back(value.facts);
  for (size_t i = 2; i < inputs.size(); ++i) {
    if (inputs[i].tensor.buffer) facts[body.inputs[i]] = facts_of(inputs[i].tensor, streams);
  }
  for (const Node& node : body.nodes) {
    if (node.def == nullptr || node.op == "If" || node.op == "Loop") continue;
    std::vector<const Facts*> operands;
    for (const ValueId id : node.inputs) operands.push_back(id == kAbsent ? nullptr : &facts[id]);
    try {
      std::vector<Facts> results = infer_node(node, operands);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i] != kAbsent) facts[node.outputs[i]] = std::move(results[i]);
      }
    } catch (const Error& error) {
      if (error.status() != BP_INVALID) throw;
    }
  }
  return facts;
}

/// The attribute has, for each of the body's last outputs, its rank or -1, and then its extents.
std::vector<std::optional<Dims>> declared_shapes(const Node& loop) {
  std::vector<std::optional<Dims>> shapes;
  for (std::span<const int64_t> rest = loop.get_ints("body_shapes"); !rest.empty();) {
    const auto extents = rest.subspan(1, std::clamp<int64_t>(rest[0], 0, std::ssize(rest) - 1));
    shapes.emplace_back();
    if (rest[0] >= 0) shapes.back().emplace(extents.begin(), extents.end());
    rest = rest.subspan(1 + extents.size());
  }
  return shapes;
}

/// Takes from `more` the rank, and the extents, that `known` lacks. An unknown extent is negative.
void fill_in(std::optional<Shape>& known, const std::optional<Dims>& more) {
  if (!more) return;
  if (!known) known.emplace(more->size(), -1);
  for (size_t i = 0; i < more->size() && known->size() == more->size(); ++i) {
    if ((*known)[i] < 0) (*known)[i] = (*more)[i].value();
  }
}

}  // namespace

std::vector<Tensor> empty_scan_outputs(const Node& loop, const Graph& body,
                                       std::span<const Slot> inputs, Streams& streams) {
  const size_t first = inputs.size() - loop.captures - 1;
  if (first == body.outputs.size()) return {};
  const std::vector<Facts> facts = first_trip(body, inputs, streams);
  const std::vector<std::optional<Dims>> declared = declared_shapes(loop);
  std::vector<Tensor> outputs;
  for (size_t i = first; i < body.outputs.size(); ++i) {
    const Facts& planned = body[body.outputs[i]].facts;
    const size_t from_end = body.outputs.size() - i;
    std::optional<Shape> item;
    fill_in(item, planned.shape);
    fill_in(item, facts[body.outputs[i]].shape);
    if (from_end <= declared.size()) fill_in(item, declared[declared.size() - from_end]);
    Shape shape{0};
    for (const int64_t extent : item.value_or(Shape()))
      shape.push_back(std::max<int64_t>(extent, 0));
    BufferPtr buffer = streams.allocate(nullptr, byte_count(planned.dtype, shape));
    outputs.push_back({planned.dtype, std::move(shape), std::move(buffer), nullptr});
  }
  return outputs;
}

}  // namespace bp
