// The ops of the domain com.microsoft: finding one, and checking that a node is in a known form.
#include <algorithm>

#include "graph/ops/rows.hpp"
#include "onnx/lower/lowering.hpp"

namespace bp::onnx {
namespace {

/// ONNX Runtime writes -1 for a flag that is not set, so a negative value counts as 0.
bool is_known(const Contrib& op, const Node& node, const std::string& name) {
  const int64_t value = std::max<int64_t>(node.get_int(name), 0);
  return ops::has_word(op.attributes, name) ||
         ops::has_word(op.attributes, concat(name, "=", value));
}

}  // namespace

const Contrib* find_contrib(std::string_view op) {
  for (const auto family : {contrib_attention(), contrib_fused(), contrib_quantized()}) {
    const auto found = std::ranges::find(family, op, &Contrib::op);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

ValueIds lower_contrib(const Contrib& contrib, Lowerer& b, Node& node) {
  constexpr size_t kShown = 20;
  std::vector<std::string> unknown;
  for (const auto& [name, value] : node.attributes) {
    if (!is_known(contrib, node, name)) unknown.push_back("the attribute " + printable(name));
  }
  for (size_t i = contrib.inputs; i < node.inputs.size(); ++i) {
    if (node.inputs[i] != kAbsent) unknown.push_back(concat("input ", i));
  }
  if (!unknown.empty()) fail(BP_UNSUPPORTED, "it is not supported with ", join(unknown, kShown));
  return contrib.lower(b, node);
}

}  // namespace bp::onnx
