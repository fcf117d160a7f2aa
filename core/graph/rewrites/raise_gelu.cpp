#include <array>
#include <cmath>
#include <numbers>

#include "graph/rewrites/arithmetic.hpp"
#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr Cubic kErfArgument = {0, 1 / std::numbers::sqrt2, 0, 0};
constexpr Cubic kTanhArgument = {0, kTanhScale, 0, kTanhScale * 0.044715};
constexpr int kMaxDepth = 6;

std::optional<Cubic> times(const Cubic& a, const Cubic& b) {
  Cubic product = {};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += a[i] * b[j];
    }
  }
  return product;
}

/// The value as a polynomial in x, however its terms are arranged.
std::optional<Cubic> as_cubic(const Editor& editor, ValueId value, ValueId x, int depth = 0) {
  if (value == x) return Cubic{0, 1};
  if (const auto number = editor.number(value)) return Cubic{*number};
  const Node* node = editor.producer(value);
  if (node == nullptr || depth == kMaxDepth) return std::nullopt;
  if (const auto power = with_number(editor, node, "Pow"); power && power->value == x) {
    if (power->number == 2) return Cubic{0, 0, 1};
    if (power->number == 3) return Cubic{0, 0, 0, 1};
  }
  if (const auto part = scaled(editor, node)) {
    const auto inner = as_cubic(editor, part->value, x, depth + 1);
    return inner ? times(*inner, {part->number}) : std::nullopt;
  }
  if (node->op != "Add" && node->op != "Mul") return std::nullopt;
  auto a = as_cubic(editor, node->inputs[0], x, depth + 1);
  const auto b = a ? as_cubic(editor, node->inputs[1], x, depth + 1) : std::nullopt;
  if (!b) return std::nullopt;
  if (node->op == "Mul") return times(*a, *b);
  for (size_t i = 0; i < b->size(); ++i) (*a)[i] += (*b)[i];
  return a;
}

/// Whether the coefficients differ by no more than writing them in `dtype` explains.
bool agree(const Cubic& found, const Cubic& wanted, DType dtype) {
  const double tolerance = dtype == DType::bf16  ? 1e-2
                           : dtype == DType::f16 ? 2e-3
                           : dtype == DType::f32 ? 1e-6
                                                 : 1e-14;
  for (size_t i = 0; i < found.size(); ++i) {
    if (!(std::abs(found[i] - wanted[i]) <= tolerance * wanted[i])) return false;
  }
  return true;
}

/// The `approximate` attribute, if `gate` times `factor` is Gelu's gate for x; else null.
const char* gate_kind(const Editor& editor, ValueId gate, double factor, ValueId x,
                      std::string& miss) {
  if (const auto part = scaled(editor, editor.producer(gate))) {
    gate = part->value;
    factor *= part->number;
  }
  const auto sum = with_number(editor, editor.producer(gate), "Add");
  const Node* curve = sum && sum->number == 1 ? editor.producer(sum->value) : nullptr;
  if (factor != 0.5 || curve == nullptr || !is_one_of(curve->op, {"Erf", "Tanh"})) return nullptr;
  const bool exact = curve->op == "Erf";
  const auto argument = as_cubic(editor, curve->inputs[0], x);
  if (!argument) return nullptr;
  if (!agree(*argument, exact ? kErfArgument : kTanhArgument, editor.dtype(x))) {
    miss = "its constants differ from Gelu's by more than rounding";
    return nullptr;
  }
  return exact ? "none" : "tanh";
}

}  // namespace

// The half may multiply x, the gate or their product.
bool raise_gelu(Editor& editor, const Node& node, std::string& miss) {
  const auto outer = scaled(editor, &node);
  const Node* product = outer ? editor.producer(outer->value) : &node;
  if (product == nullptr || product->op != "Mul") return false;
  for (size_t side = 0; side < 2; ++side) {
    const WithNumber plain = {product->inputs[side], 1};
    const WithNumber inner = scaled(editor, editor.producer(plain.value)).value_or(plain);
    for (const auto& [x, factor] : {plain, inner}) {
      const double total = factor * (outer ? outer->number : 1);
      const char* kind = gate_kind(editor, product->inputs[1 - side], total, x, miss);
      if (kind == nullptr || !editor.same_shape(x, node.outputs[0])) continue;
      const ValueId gelu = editor.op("Gelu", {x}, {{"approximate", kind}});
      return editor.replace(gelu, gelu);
    }
  }
  return false;
}

}  // namespace bp
