// What infer.hpp promises, tried on random and mostly ill-formed nodes of every op.
#include <catch2/catch_test_macros.hpp>

#include "base/error.hpp"
#include "core/ops/notation.hpp"
#include "core/ops/random.hpp"
#include "graph/infer.hpp"
#include "graph/op_table.hpp"

using namespace bp;

namespace {

constexpr int kTrialsPerOp = 100;

int64_t random_number(Random& random) {
  constexpr int64_t kRare[] = {INT64_MIN, INT64_MAX, INT32_MAX, int64_t{1} << 40, -2, 3, 4, 7};
  return random.below(8) == 0 ? kRare[random.below(std::size(kRare))] : random.below(4) - 1;
}

Attribute random_attribute(Random& random, const AttributeDef& def) {
  using Kind = AttributeDef::Kind;
  switch (def.kind) {
    case Kind::kFloat:
    case Kind::kFloats: return std::vector{0.5F};
    case Kind::kTensor: return constant_from_ints(DType::i64, {1}, Shape{2});
    case Kind::kString:
    case Kind::kStrings:
      if (def.choices.empty()) return std::vector<std::string>{"...i,i"};
      return std::vector{def.choices[random.below(def.choices.size())]};
    default: break;
  }
  Shape numbers(def.kind == Kind::kInts ? random.below(3) : 1);
  for (int64_t& number : numbers) number = random_number(random);
  return numbers;
}

Facts random_input(Random& random, const Operand& operand, const Shape& usual, DType preferred) {
  Shape shape = usual;
  if (operand.shape_input) {
    shape = Shape(random.below(2), random.below(5));
  } else if (random.below(3) == 0) {
    shape.resize(random.below(5));
    for (int64_t& extent : shape) extent = random.below(3);
  }
  const DType dtype = contains(operand.dtypes, preferred) ? preferred : members(operand.dtypes)[0];
  if (!operand.shape_input && random.below(2) == 0) return tensor_facts(dtype, shape);
  Shape elements(element_count(shape));
  for (int64_t& element : elements) element = random_number(random);
  return tensor_facts(dtype, shape, constant_from_ints(dtype, shape, elements)->load().data);
}

/// Facts that say less of the same tensor.
Facts blurred(Random& random, Facts facts) {
  if (random.below(3) == 0) {
    facts.ints.reset();
    facts.reals.reset();
  }
  if (!facts.evaluated() && random.below(8) == 0) facts.shape.reset();
  if (facts.reals || !facts.shape) return facts;
  for (Dim& dim : facts.ints ? *facts.ints : *facts.shape) {
    if (random.below(2) == 0 && dim.value() >= 0 && dim.value() < 8) dim = Dim::unknown(0, 7);
  }
  return facts;
}

bool covers(const std::optional<Dims>& general, const std::optional<Dims>& exact) {
  if (!general) return true;
  if (!exact || general->size() != exact->size()) return false;
  for (size_t i = 0; i < exact->size(); ++i) {
    if (never_equal((*general)[i], (*exact)[i])) return false;
  }
  return true;
}

struct Trial {
  Node node;
  std::vector<Facts> exact;
  std::vector<Facts> general;

  Trial(Random& random, const OpDef& op) {
    node.name = "n";
    node.op = op.name;
    node.outputs.resize(op.outputs.size() + (op.outputs.back().variadic ? random.below(3) : 0));
    for (const AttributeDef& def : op.attributes) {
      if (def.required || random.below(4) == 0)
        node.attributes[def.name] = random_attribute(random, def);
    }
    const Shape usual(random.below(5), random.below(2) + 1);
    const DType dtype = random.below(2) == 0 ? DType::i64 : DType::f32;
    const bool variadic = !op.inputs.empty() && op.inputs.back().variadic;
    for (size_t i = 0, count = op.inputs.size() + (variadic ? random.below(3) : 0); i < count;
         ++i) {
      node.inputs.push_back(op.input(i).optional && random.below(2) == 0 ? kAbsent : 0);
      exact.push_back(random_input(random, op.input(i), usual, dtype));
      general.push_back(blurred(random, exact.back()));
    }
  }

  /// Nothing if the node is refused.
  std::optional<std::vector<Facts>> infer(const std::vector<Facts>& facts) {
    std::vector<const Facts*> inputs;
    for (size_t i = 0; i < facts.size(); ++i) {
      inputs.push_back(node.inputs[i] == kAbsent ? nullptr : &facts[i]);
    }
    try {
      complete(node);
      return infer_node(node, inputs);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// The promise that is broken, if any.
  const char* broken_promise() {
    const auto planned = infer(general);
    const auto run = infer(exact);
    if (!run) return nullptr;
    if (!planned) return "symbols refused what constants allow";
    for (size_t i = 0; i < run->size(); ++i) {
      const Facts& a = (*planned)[i];
      const Facts& b = (*run)[i];
      if (!b.fixed_shape() && !node.def->is(kDataShaped)) return "a shape is not constant";
      if (a.dtype != b.dtype || b.dtype == DType::unknown) return "the dtypes differ";
      if (!covers(a.shape, b.shape)) return "the shapes differ";
      if (!covers(a.ints, b.ints) || (a.reals && !b.reals)) return "the elements differ";
    }
    return nullptr;
  }

  std::string describe() const {
    std::string text = node.op;
    for (const auto& [name, value] : node.attributes)
      text += concat(" ", name, "=", node.get_ints(name));
    for (size_t i = 0; i < exact.size(); ++i) {
      if (node.inputs[i] == kAbsent) continue;
      text += concat(" ", i, ":", notation::text(exact[i]), " as ", notation::text(general[i]));
    }
    return text;
  }
};

}  // namespace

TEST_CASE("symbolic facts cover the constant ones, and only Error is ever thrown") {
  Random random;
  for (const OpDef& op : op_table()) {
    std::string broken;
    for (int i = 0; i < kTrialsPerOp && broken.empty() && !op.is(kControl); ++i) {
      Trial trial(random, op);
      if (const char* promise = trial.broken_promise())
        broken = concat(promise, ": ", trial.describe());
    }
    INFO(broken);
    CHECK(broken.empty());
  }
}
