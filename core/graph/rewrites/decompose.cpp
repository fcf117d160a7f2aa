#include <algorithm>

#include "graph/rewrite.hpp"
#include "graph/rewrites/decompositions.hpp"

namespace bp {
namespace {

/// Collects the parts of one node.
class Parts : public Builder {
 public:
  Parts(Graph& graph, const Node& whole) : Builder(graph), whole_(whole) { stem_ = whole.name; }

  /// The parts that `results` need, changed to write the whole node's outputs.
  std::vector<Node> finish(ValueIds results) {
    for (size_t i = 0; i < whole_.outputs.size(); ++i) {
      const ValueId output = whole_.outputs[i];
      if (output == kAbsent) continue;
      if (i >= results.size() || results[i] == kAbsent) return {};
      const auto makes_it = [&](const Node& part) { return part.outputs[0] == results[i]; };
      if (results[i] < first_value_ || std::ranges::none_of(parts_, makes_it)) {
        results[i] = op("Identity", {results[i]});
      }
      const ValueId made = results[i];
      std::ranges::replace(results, made, output);
      for (Node& part : parts_) {
        std::ranges::replace(part.inputs, made, output);
        std::ranges::replace(part.outputs, made, output);
      }
    }
    return needed();
  }

 private:
  ValueIds place(Node node) override {
    infer_outputs(graph(), node);
    node.origins = whole_.origins;
    node.decomposed = true;
    return parts_.emplace_back(std::move(node)).outputs;
  }

  std::vector<Node> needed() {
    ValueIds read = whole_.outputs;
    std::vector<Node> kept;
    for (auto part = parts_.rbegin(); part != parts_.rend(); ++part) {
      if (std::ranges::find_first_of(part->outputs, read) == part->outputs.end()) continue;
      read.insert(read.end(), part->inputs.begin(), part->inputs.end());
      kept.push_back(std::move(*part));
    }
    std::ranges::reverse(kept);
    return kept;
  }

  const Node& whole_;
  const int64_t first_value_ = std::ssize(graph().values);
  std::vector<Node> parts_;
};

ValueIds decompose_gemm(Builder& builder, const Node& node) {
  ValueId a = node.inputs[0];
  ValueId b = node.inputs[1];
  const DType dtype = builder.dtype(a);
  const float alpha = node.get_float("alpha", 1);
  const float beta = node.get_float("beta", 1);
  const bool adds = node.input(2) != kAbsent && beta != 0;
  if (!contains(kFloats, dtype) && (alpha != 1 || (adds && beta != 1))) return {};
  if (node.get_int("transA") != 0 && builder.rank(a) != 1) {
    if (builder.rank(a) < 0) return {};
    Shape perm = axis_range(0, builder.rank(a));
    std::swap(perm.back(), perm.end()[-2]);
    a = builder.op("Transpose", {a}, {{"perm", perm}});
  }
  if (node.get_int("transB") != 0) b = builder.op("Transpose", {b}, {{"perm", Shape{1, 0}}});
  const auto times = [&](ValueId value, float factor) {
    return factor == 1 ? value : builder.op("Mul", {value, builder.scalar(dtype, factor)});
  };
  const ValueId product = times(builder.op("MatMul", {a, b}), alpha);
  return {adds ? builder.op("Add", {product, times(node.inputs[2], beta)}) : product};
}

struct Decomposition {
  std::string_view op;
  ValueIds (*parts)(Builder&, const Node&);
  bp_dtypes dtypes = kFloats;  ///< Of input 0.
};

/// The elementwise ops have a table of formulas, in decompose_activation.cpp.
constexpr Decomposition kDecompositions[] = {
    {"Attention", decompose_attention},
    {"BatchNormalization", decompose_batch_norm},
    {"Einsum", decompose_einsum},
    {"GatherBlockQuantized", decompose_block_gather, kAnyDType},
    {"Gemm", decompose_gemm, kAnyDType},
    {"GlobalAveragePool", decompose_global_pool},
    {"GlobalMaxPool", decompose_global_pool},
    {"GroupNormalization", decompose_group_norm},
    {"GroupQueryAttention", decompose_group_query},
    {"InstanceNormalization", decompose_instance_norm},
    {"LayerNormalization", decompose_layer_norm},
    {"LogSoftmax", decompose_softmax},
    {"RMSNormalization", decompose_layer_norm},
    {"RotaryEmbedding", decompose_rotary},
    {"RowQuantizedMatMul", decompose_row_quantized},
    {"Softmax", decompose_softmax},
};
constexpr Decomposition kByFormula{"", decompose_activation};

}  // namespace

std::vector<Node> decompose(Graph& graph, const Node& node) {
  if (node.def == nullptr || node.channels_last || node.input(0) == kAbsent) return {};
  const Decomposition* row = std::ranges::find(kDecompositions, node.op, &Decomposition::op);
  if (row == std::end(kDecompositions)) row = &kByFormula;
  if (!contains(row->dtypes, graph[node.inputs[0]].facts.dtype)) return {};
  Parts parts(graph, node);
  return parts.finish(row->parts(parts, node));
}

}  // namespace bp
