// Attention is often written with Einsum, and is raised only from MatMul.
#include "graph/rewrites/decompositions.hpp"
#include "graph/rewrites/rules.hpp"

namespace bp {

bool spell_out_einsum(Editor& editor, const Node& node) {
  if (node.op != "Einsum" || node.inputs.size() != 2) return false;
  const int rank = editor.rank(node.outputs[0]);
  const bool batched = (rank == 3 || rank == 4) && editor.rank(node.inputs[0]) == rank &&
                       editor.rank(node.inputs[1]) == rank;
  if (!batched || !contains(kFloats, editor.dtype(node.outputs[0]))) return false;
  const int32_t first_new = std::ssize(editor.graph().values);
  const ValueIds results = decompose_einsum(editor, node);
  if (results.empty()) return false;
  // Summing an operand before the product gives an infinity where the file has NaN.
  for (ValueId value = first_new; value < std::ssize(editor.graph().values); ++value) {
    if (editor.producer(value, "ReduceSum") != nullptr) return false;
  }
  const Node* last = editor.producer(results[0], "Transpose");
  const ValueId product = last != nullptr ? last->inputs[0] : results[0];
  return editor.producer(product, "MatMul") != nullptr && editor.replace(results, product);
}

}  // namespace bp
