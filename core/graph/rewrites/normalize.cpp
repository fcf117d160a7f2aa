#include <algorithm>

#include "base/error.hpp"
#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"
#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

bool tidy(Editor& editor, const Node& node) {
  return drop_no_ops(editor, node) || inline_branch(editor, node) ||
         bypass_sequence(editor, node) || delay_expand(editor, node) ||
         spell_out_einsum(editor, node) || absorb_transpose(editor, node);
}

bool raise_patterns(Editor& editor, const Node& node, NearMisses& misses) {
  const auto raise = [&](const char* op, bool (*rule)(Editor&, const Node&, std::string&)) {
    std::string reason;
    if (rule(editor, node, reason)) return true;
    if (!reason.empty()) misses.push_back({node.origins, op, std::move(reason)});
    return false;
  };
  return raise("Gelu", raise_gelu) || raise_hard_swish(editor, node) ||
         raise("LayerNormalization or RMSNormalization", raise_norm) ||
         raise_group_norm(editor, node) || raise("RotaryEmbedding", raise_rotary) ||
         raise("Attention", raise_attention) || fold_into_conv(editor, node) || tidy(editor, node);
}

bool trim(Editor& editor, const Node& node) {
  return tidy(editor, node) || pick_rows_early(editor, node) || share_table(editor, node) ||
         keep_codes(editor, node);
}

/// The core works out evaluated values itself, so their nodes must stay ones that it can evaluate.
bool is_evaluated(const Editor& editor, const Node& node) {
  return node.bodies.empty() && node.output(0) != kAbsent &&
         editor.graph()[node.output(0)].facts.evaluated();
}

/// Shapes need not fit in a body that never runs, so one whose shapes clash is left as it is.
void normalize_body(Graph& body, const CustomRule& custom, NearMisses& misses) {
  Graph copy = body;
  try {
    for (NearMiss& miss : normalize(copy, custom)) misses.push_back(std::move(miss));
    body = std::move(copy);
  } catch (const Error& error) {
    if (error.status() != BP_INVALID) throw;
  }
}

}  // namespace

NearMisses normalize(Graph& graph, const CustomRule& custom) {
  NearMisses misses;
  const auto raise = [&](Editor& editor, const Node& node) {
    return raise_patterns(editor, node, misses);
  };
  remove_dead_nodes(graph);
  for (const Editor::Rule& rules : std::initializer_list<Editor::Rule>{tidy, raise, trim}) {
    const auto rule = [&](Editor& editor, const Node& node) {
      if (node.def == nullptr || (node.bodies.empty() && node.output(0) == kAbsent)) return false;
      if (settle_shapes(editor, node)) return true;
      if (is_evaluated(editor, node)) return drop_no_ops(editor, node);
      return rules(editor, node);
    };
    Editor::sweep(graph, rule, custom);
  }
  unshare_dequantizers(graph);
  for (Node& node : graph.nodes) {
    for (Graph& body : node.bodies) normalize_body(body, custom, misses);
  }
  return misses;
}

void resolve_cast_like(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (Graph& body : node.bodies) resolve_cast_like(body);
    if (node.op != "CastLike" || node.output(0) == kAbsent) continue;
    const DType to = graph[node.outputs[0]].facts.dtype;
    if (to == DType::unknown) continue;
    node.op = "Cast";
    node.inputs.resize(1);
    node.attributes["to"] = Shape{static_cast<int64_t>(to)};
    complete(node);
  }
}

void remove_dead_nodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const ValueId output : graph.outputs) needed[output] = true;
  const auto is_needed = [&](ValueId value) { return value != kAbsent && needed[value]; };
  std::vector<Node> live;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, is_needed)) continue;
    for (const ValueId input : node->inputs) {
      if (input != kAbsent) needed[input] = true;
    }
    live.push_back(std::move(*node));
  }
  std::ranges::reverse(live);
  graph.nodes = std::move(live);
}

}  // namespace bp
