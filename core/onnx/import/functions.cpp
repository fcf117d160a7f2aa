#include "onnx/import/functions.hpp"

#include "graph/op_table.hpp"
#include "onnx/parse/limits.hpp"

namespace bp::onnx {

Functions::Functions(const ModelProto& model) {
  for (const FunctionProto& function : model.functions) {
    // A function in ONNX's own domain is only a fallback for runtimes that lack the op.
    if (function.domain.empty() && find_op(function.name) != nullptr) continue;
    by_name_[{function.domain, function.name, function.overload}] = &function;
  }
  if (!by_name_.empty()) inlined_size(model.graph, 0);
}

const FunctionProto* Functions::find(const NodeProto& node) const {
  const auto found = by_name_.find({node.domain, node.op, node.overload});
  return found == by_name_.end() ? nullptr : found->second;
}

size_t Functions::inlined_size(const GraphProto& graph, size_t depth) {
  constexpr size_t kBeingCounted = SIZE_MAX;
  check_nesting(depth);
  size_t size = 0;
  for (const NodeProto& node : graph.nodes) {
    ++size;
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) size += inlined_size(*attribute.graph, depth + 1);
    }
    if (const FunctionProto* function = find(node)) {
      const auto [known, is_new] = sizes_.try_emplace(function, kBeingCounted);
      if (is_new) known->second = inlined_size(function->graph, depth + 1);
      if (known->second == kBeingCounted) {
        fail(BP_INVALID, "the function ", quote(function->name), " calls itself");
      }
      size += known->second;
    }
    if (size > kMaxNodes) throw OverLimit(kMaxNodes, "nodes, once its functions are inlined");
  }
  return size;
}

}  // namespace bp::onnx
