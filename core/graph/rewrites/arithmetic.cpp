#include "graph/rewrites/arithmetic.hpp"

#include <cmath>

namespace bp {

std::optional<WithNumber> with_number(const Editor& editor, const Node* node, std::string_view op) {
  if (node == nullptr || node->op != op) return std::nullopt;
  const size_t sides = is_one_of(op, {"Add", "Mul", "And"}) ? 2 : 1;
  for (size_t side = 0; side < sides; ++side) {
    const ValueId value = node->inputs[side];
    const ValueId other = node->inputs[1 - side];
    const auto number = editor.number(other);
    if (number && editor.rank(other) <= std::max(editor.rank(value), 0)) return {{value, *number}};
  }
  return std::nullopt;
}

std::optional<WithNumber> scaled(const Editor& editor, const Node* node) {
  auto match = with_number(editor, node, "Mul");
  if (const auto quotient = with_number(editor, node, "Div")) {
    match = {quotient->value, 1 / quotient->number};
  }
  if (!match || !std::isnormal(match->number) || !contains(kFloats, editor.dtype(match->value))) {
    return std::nullopt;
  }
  return match;
}

}  // namespace bp
