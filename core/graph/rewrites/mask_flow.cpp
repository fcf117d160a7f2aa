#include "graph/rewrites/mask_flow.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "graph/builder.hpp"
#include "graph/inference.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

/// Enough for a stored bias of [heads, length, length].
constexpr size_t kMostRead = size_t{1} << 22U;
/// The longest chain of nodes that is followed.
constexpr int kDeepest = 64;

/// The elements of a stored constant; nothing if it is too large, or its file is missing.
std::optional<std::vector<double>> stored_numbers(const Value& value) {
  const DType dtype = value.facts.dtype;
  if (!value.data || element_count(value.data->shape) > kMostRead) return std::nullopt;
  if (!contains(kFloats | kIntegers | bit(DType::boolean), dtype)) return std::nullopt;
  Bytes bytes;
  try {
    bytes = value.data->load();
  } catch (const Error&) {
    return std::nullopt;
  }
  std::vector<double> numbers(element_count(value.data->shape));
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = contains(kFloats, dtype) ? load_real(dtype, bytes.data, i)
                                          : static_cast<double>(load_int(dtype, bytes.data, i));
  }
  return numbers;
}

std::optional<Interval> hull(std::span<const double> numbers) {
  if (numbers.empty() || std::ranges::any_of(numbers, [](double x) { return std::isnan(x); }))
    return std::nullopt;
  const auto [low, high] = std::ranges::minmax(numbers);
  return Interval{low, high};
}

std::optional<MaskFacts> untied(const std::optional<Interval>& bounds) {
  if (!bounds) return std::nullopt;
  return MaskFacts{*bounds, *bounds, std::nullopt};
}

bool holds_zero(const Interval& x) { return x.low <= 0 && x.high >= 0; }

/// The bounds as a tensor of this dtype would hold them; nothing if integers might wrap.
std::optional<Interval> stored_as(DType dtype, const Interval& x) {
  if (dtype == DType::boolean) return Interval{holds_zero(x) ? 0.0 : 1.0, x.is(0) ? 0.0 : 1.0};
  if (contains(kFloats, dtype)) return Interval{rounded(dtype, x.low), rounded(dtype, x.high)};
  if (!contains(kIntegers, dtype)) return std::nullopt;
  const bool wide = dtype == DType::i64 || dtype == DType::i32;
  const double most = wide ? std::ldexp(1, static_cast<int>(bits(dtype)) - 1) : INT8_MAX;
  const double limit = dtype == DType::i64 ? most : std::min<double>(most, INT32_MAX);
  if (x.low < (wide ? -limit : 0) || x.high > limit) return std::nullopt;
  return Interval{std::trunc(x.low), std::trunc(x.high)};
}

/// Ops that only rise or only fall with each operand, so that their bounds are at the corners.
struct Monotonic {
  std::string_view op;
  double (*apply)(double, double);
};
constexpr Monotonic kMonotonic[] = {
    {"Add", [](double a, double b) { return a + b; }},
    {"And", [](double a, double b) { return std::min(a, b); }},
    {"Cast", [](double a, double) { return a; }},
    {"Greater", [](double a, double b) { return a > b ? 1.0 : 0.0; }},
    {"GreaterOrEqual", [](double a, double b) { return a >= b ? 1.0 : 0.0; }},
    {"Less", [](double a, double b) { return a < b ? 1.0 : 0.0; }},
    {"LessOrEqual", [](double a, double b) { return a <= b ? 1.0 : 0.0; }},
    {"Max", [](double a, double b) { return std::max(a, b); }},
    {"Min", [](double a, double b) { return std::min(a, b); }},
    {"Mul", [](double a, double b) { return a * b; }},
    {"Neg", [](double a, double) { return -a; }},
    {"Not", [](double a, double) { return 1 - a; }},
    {"Or", [](double a, double b) { return std::max(a, b); }},
    {"Sub", [](double a, double b) { return a - b; }},
};

bool is_understood(const Node& node) {
  return is_one_of(node.op, {"Equal", "Where"}) ||
         (node.inputs.size() <= 2 &&
          std::ranges::find(kMonotonic, node.op, &Monotonic::op) != std::end(kMonotonic));
}

std::optional<Interval> evaluate(const Node& node, std::span<const Interval> in) {
  const Interval& a = in.front();
  const Interval& b = in.back();
  if (node.op == "Where") {
    if (a.low == a.high) return a.is(0) ? b : in[1];
    return Interval{std::min(in[1].low, b.low), std::max(in[1].high, b.high)};
  }
  if (node.op == "Equal") {
    const bool apart = a.high < b.low || b.high < a.low;
    return Interval{a.is(b.low) && b.is(a.low) ? 1.0 : 0.0, apart ? 0.0 : 1.0};
  }
  const auto infinite = [](const Interval& x) { return std::isinf(x.low) || std::isinf(x.high); };
  if (node.op == "Mul" && ((holds_zero(a) && infinite(b)) || (holds_zero(b) && infinite(a))))
    return std::nullopt;
  const auto apply = std::ranges::find(kMonotonic, node.op, &Monotonic::op)->apply;
  return hull(std::array{apply(a.low, b.low), apply(a.low, b.high), apply(a.high, b.low),
                         apply(a.high, b.high)});
}

/// The same coordinate once a tensor is broadcast to another shape.
std::optional<Coordinate> broadcast(const Coordinate& at, const Dims& from, const Dims& to) {
  if (at.extent == 1 || from == to) return at;
  for (size_t axis = 0; axis < from.size() && from.size() <= to.size(); ++axis) {
    const size_t moved = axis + to.size() - from.size();
    if (coordinate_of(from, axis) == at && to[moved] == at.extent) return coordinate_of(to, moved);
  }
  return std::nullopt;
}

/// Whether a Slice leaves out nothing, and keeps the order.
bool takes_all(const Graph& graph, const Node& slice) {
  const auto rises = [](const Dim& step) { return step.lowest() > 0; };
  const ValueId steps = slice.input(4);
  return graph[slice.inputs[0]].facts.shape == graph[slice.outputs[0]].facts.shape &&
         (steps == kAbsent ||
          (graph[steps].facts.ints && std::ranges::all_of(*graph[steps].facts.ints, rises)));
}

std::optional<Dim> only_int(const Facts& facts) {
  if (!facts.ints || facts.ints->size() != 1) return std::nullopt;
  return facts.ints->front();
}

bool counts_from_zero(const Graph& graph, const Node& node) {
  return node.op == "Range" && only_int(graph[node.inputs[0]].facts) == Dim(0) &&
         only_int(graph[node.inputs[2]].facts) == Dim(1);
}

}  // namespace

Coordinate coordinate_of(const Dims& shape, size_t axis) {
  return {product(std::span(shape).subspan(axis + 1)), shape[axis]};
}

MaskFlow::MaskFlow(const Graph& graph, ValueId mask, Interval real) : graph_(graph), uses_(graph) {
  const Dims& ports = *graph[mask].facts.shape;
  facts_[mask] = MaskFacts{real, {}, Tie{coordinate_of(ports, 0), coordinate_of(ports, 1)}};
}

const Node* MaskFlow::maker_of(ValueId value) const {
  if (uses_.producer[value] < 0 || shape_of(value) == nullptr || depth_ >= kDeepest) return nullptr;
  const Node& node = graph_.nodes[uses_.producer[value]];
  return node.def != nullptr && node.bodies.empty() && node.outputs[0] == value ? &node : nullptr;
}

const Dims* MaskFlow::shape_of(ValueId value) const {
  if (value == kAbsent) return nullptr;
  const Facts& facts = graph_[value].facts;
  return facts.shape && !facts.sequence && !facts.optional ? &*facts.shape : nullptr;
}

std::optional<MaskFacts> MaskFlow::own_facts(ValueId value) {
  if (const auto known = facts_.find(value); known != facts_.end()) return known->second;
  std::optional<MaskFacts> found;
  if (const Node* node = maker_of(value)) {
    ++depth_;
    found = derive(*node, *shape_of(value));
    --depth_;
  } else if (const auto numbers = stored_numbers(graph_[value])) {
    found = untied(hull(*numbers));
  }
  if (!found && graph_[value].facts.dtype == DType::boolean) found = untied(Interval{0, 1});
  return facts_[value] = found;
}

std::optional<MaskFacts> MaskFlow::facts(ValueId value, const Dims& shape) {
  std::optional<MaskFacts> found = shape_of(value) != nullptr ? own_facts(value) : std::nullopt;
  if (!found || !found->tie) return found;
  const auto row = broadcast(found->tie->row, *shape_of(value), shape);
  const auto position = broadcast(found->tie->position, *shape_of(value), shape);
  if (!row || !position) return std::nullopt;
  found->tie = Tie{*row, *position};
  return found;
}

std::optional<MaskFacts> MaskFlow::derive(const Node& node, const Dims& shape) {
  if (is_understood(node)) return combine(node, shape);
  if (counts_from_zero(graph_, node))
    return untied(Interval{0, static_cast<double>(shape[0].highest())});
  if (node.op == "ConstantOfShape") {
    const auto fill = node.attributes.find("value");
    if (fill == node.attributes.end()) return untied(Interval{});
    const ConstantPtr& data = std::get<ConstantPtr>(fill->second);
    const auto numbers = stored_numbers({"", tensor_facts(data->dtype, data->shape), data});
    return numbers ? untied(hull(*numbers)) : std::nullopt;
  }
  if (node.op == "Expand") return facts(node.inputs[0], shape);
  if (!node.def->is(kView) &&
      !is_one_of(node.op, {"Gather", "GatherND", "Slice", "Tile", "Transpose"})) {
    return std::nullopt;
  }
  std::optional<MaskFacts> from = own_facts(node.inputs[0]);
  if (!from || !from->tie || node.def->is(kView)) return from;
  if (node.op.starts_with("Gather")) return look_up(node);
  return node.op == "Slice" && takes_all(graph_, node) ? from : std::nullopt;
}

std::optional<MaskFacts> MaskFlow::combine(const Node& node, const Dims& shape) {
  // Constants come last, so that none is read for a node that works on activations.
  for (const ValueId input : node.inputs) {
    if (!graph_[input].data && !own_facts(input)) return std::nullopt;
  }
  std::vector<Interval> real;
  std::vector<Interval> padded;
  std::optional<Tie> tie;
  for (const ValueId input : node.inputs) {
    const std::optional<MaskFacts> operand = facts(input, shape);
    if (!operand || (tie && operand->tie && !tie->same(*operand->tie))) return std::nullopt;
    if (operand->tie) tie = operand->tie;
    real.push_back(operand->real);
    padded.push_back(operand->padded);
  }
  const auto result = [&](std::span<const Interval> operands) {
    const std::optional<Interval> exact = evaluate(node, operands);
    return exact ? stored_as(graph_[node.outputs[0]].facts.dtype, *exact) : std::nullopt;
  };
  const auto if_real = result(real);
  const auto if_padded = result(padded);
  if (!if_real || !if_padded) return std::nullopt;
  return MaskFacts{*if_real, *if_padded, tie};
}

/// `mask[row, position]`, where both indices are coordinates of the result.
std::optional<MaskFacts> MaskFlow::look_up(const Node& node) {
  std::optional<MaskFacts> result = own_facts(node.inputs[0]);
  const std::optional<Terms> indices = flat_indices(node);
  if (!result || !result->tie || !indices) return std::nullopt;
  size_t used = 0;
  for (Coordinate* at : {&result->tie->row, &result->tie->position}) {
    if (at->extent == 1) continue;
    const auto term = std::ranges::find_if(*indices, [&](const Term& each) {
      return each.factor == at->stride && each.coordinate.extent == at->extent;
    });
    if (term == indices->end()) return std::nullopt;
    *at = term->coordinate;
    ++used;
  }
  return used == indices->size() ? result : std::nullopt;
}

/// For a Gather or GatherND of single elements, where each lies in the data.
std::optional<MaskFlow::Terms> MaskFlow::flat_indices(const Node& lookup) {
  const Dims* data = shape_of(lookup.inputs[0]);
  const Dims* shape = shape_of(lookup.inputs[1]);
  if (data == nullptr || shape == nullptr || data->empty()) return std::nullopt;
  if (lookup.op == "Gather") {
    const bool single = from_front(lookup.get_int("axis"), std::ssize(*data)) == 0 &&
                        coordinate_of(*data, 0).stride == 1;
    return single ? terms(lookup.inputs[1], *shape) : std::nullopt;
  }
  if (lookup.get_int("batch_dims") != 0 || shape->empty() || shape->back() != std::ssize(*data))
    return std::nullopt;
  if (const auto tuples = stored_numbers(graph_[lookup.inputs[1]])) {
    std::vector<double> flat(tuples->size() / data->size());
    for (size_t i = 0; i < tuples->size(); ++i) {
      const Coordinate at = coordinate_of(*data, i % data->size());
      if (!at.stride.is_constant() || (*tuples)[i] < 0) return std::nullopt;
      flat[i / data->size()] += (*tuples)[i] * static_cast<double>(at.stride.value());
    }
    return fit_terms(flat, part(*shape, 0, shape->size() - 1));
  }
  if (maker_of(lookup.inputs[1]) == nullptr) return std::nullopt;
  const Node& concat = *maker_of(lookup.inputs[1]);
  if (concat.op != "Concat" || concat.inputs.size() != data->size() ||
      from_front(concat.get_int("axis"), std::ssize(*shape)) != std::ssize(*shape) - 1) {
    return std::nullopt;
  }
  Terms all;
  for (size_t axis = 0; axis < data->size(); ++axis) {
    const Dims* piece = shape_of(concat.inputs[axis]);
    const auto own =
        piece != nullptr && piece->back() == 1 ? terms(concat.inputs[axis], *piece) : std::nullopt;
    if (!own) return std::nullopt;
    for (const Term& term : *own) {
      all.push_back({term.coordinate, term.factor * coordinate_of(*data, axis).stride});
    }
  }
  return all;
}

std::optional<MaskFlow::Terms> MaskFlow::fit_terms(std::span<const double> numbers,
                                                   const Dims& shape) {
  if (numbers.empty()) return std::nullopt;
  Terms found;
  Shape extents;
  Shape factors;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Coordinate at = coordinate_of(shape, axis);
    const double step = at.extent == 1 ? 0 : numbers[at.stride.value()];
    if (std::abs(step) > INT32_MAX) return std::nullopt;
    extents.push_back(at.extent.value());
    factors.push_back(static_cast<int64_t>(step));
    if (step != 0) found.push_back({at, factors.back()});
  }
  const auto same = [](int64_t a, double b) { return static_cast<double>(a) == b; };
  if (!std::ranges::equal(strided_positions(extents, factors), numbers, same)) return std::nullopt;
  return found;
}

/// Leaves out the coordinates that are always 0.
std::optional<MaskFlow::Terms> MaskFlow::terms(ValueId value, const Dims& shape) {
  const Dims* own = shape_of(value);
  if (own == nullptr || graph_[value].facts.dtype != DType::i64) return std::nullopt;
  std::optional<Terms> found;
  if (const auto known = terms_.find(value); known != terms_.end()) {
    found = known->second;
  } else if (const Node* node = maker_of(value)) {
    ++depth_;
    found = derive_terms(*node, *own);
    --depth_;
  } else if (const auto numbers = stored_numbers(graph_[value])) {
    found = fit_terms(*numbers, *own);
  }
  terms_[value] = found;
  if (!found) return std::nullopt;
  for (Term& term : *found) {
    const auto moved = broadcast(term.coordinate, *own, shape);
    if (!moved) return std::nullopt;
    term.coordinate = *moved;
  }
  return found;
}

std::optional<MaskFlow::Terms> MaskFlow::derive_terms(const Node& node, const Dims& shape) {
  constexpr size_t kMostTerms = 4;
  if (counts_from_zero(graph_, node))
    return shape[0] == 1 ? Terms() : Terms{{coordinate_of(shape, 0), 1}};
  if (node.op == "Expand") return terms(node.inputs[0], shape);
  if (node.def->is(kView)) {
    const Dims* from = shape_of(node.inputs[0]);
    return from != nullptr ? terms(node.inputs[0], *from) : std::nullopt;
  }
  if (node.op == "Add") {
    auto sum = terms(node.inputs[0], shape);
    const auto more = terms(node.inputs[1], shape);
    if (!sum || !more || sum->size() + more->size() > kMostTerms) return std::nullopt;
    sum->insert(sum->end(), more->begin(), more->end());
    return sum;
  }
  for (size_t slot = 0; slot < 2 && node.op == "Mul"; ++slot) {
    const std::optional<Dim> factor = only_int(graph_[node.inputs[1 - slot]].facts);
    // An index has one modest factor, and more could overflow.
    if (!factor || factor->lowest() < 0 || factor->value() > INT32_MAX) continue;
    auto scaled = terms(node.inputs[slot], shape);
    const auto plain = [](const Term& term) { return term.factor == 1; };
    if (!scaled || !std::ranges::all_of(*scaled, plain)) continue;
    for (Term& term : *scaled) term.factor = *factor;
    return scaled;
  }
  return std::nullopt;
}

}  // namespace bp
