#include "route/int8.hpp"

#include <array>

#include "graph/rewrites/quantize_products.hpp"
#include "output/text.hpp"
#include "route/match.hpp"
#include "route/narrowing.hpp"
#include "route/passes.hpp"

namespace bp {
namespace {

bool multiplies_int8(const Target& target) {
  return target.declarations->ops.contains("RowQuantizedMatMul") ||
         supports(target, "MatMulInteger", std::array{DType::u8, DType::i8});
}

bool is_f32_product(const Graph& graph, const Node& node) {
  return (node.op == "MatMul" || node.op == "Gemm") && node.output(0) != kAbsent &&
         graph[node.outputs[0]].facts.dtype == DType::f32 && !graph[node.outputs[0]].constant;
}

}  // namespace

Int8Choices::Int8Choices(Graph& graph, const PlanRequest& request) {
  if (option_text(request.options, "precision") != "int8") return;
  // What cannot bear bf16's 8 bits cannot bear these either.
  const std::vector<const char*> objections = find_objections(graph, DType::bf16);
  const Uses uses(graph);
  std::vector<bool> wanted(graph.nodes.size());
  for (size_t n = 0; n < wanted.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (!is_f32_product(graph, node)) continue;
    const char* obstacle = obstacle_to_quantizing(graph, uses, node);
    if (obstacle == nullptr) obstacle = objections[n];
    if (!multiplies_int8(request.targets[std::max(pin_of(node, request), 0)]))
      obstacle = "its device has no int8 product";
    wanted[n] = obstacle == nullptr;
    quantized_any_ = quantized_any_ || wanted[n];
    reasons_[node.name] = wanted[n] ? "precision=int8" : concat("not in int8: ", obstacle);
  }
  if (quantized_any_) quantize_products(graph, wanted);
}

void Int8Choices::explain(GraphPlan& plan) const {
  for (size_t n = 0; n < plan.placements.size(); ++n) {
    const auto found = reasons_.find(plan.graph.nodes[n].name);
    std::string& reason = plan.placements[n].reason;
    if (found != reasons_.end() && reason.empty()) reason = found->second;
  }
}

std::string int8_has_no_effect(const Target& first) {
  return concat("precision=int8 has no effect: ",
                multiplies_int8(first) ? "no f32 matrix product of this model can gain from it"
                                       : first.name + " has no int8 matrix product");
}

}  // namespace bp
