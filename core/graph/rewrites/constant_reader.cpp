#include "graph/rewrites/constant_reader.hpp"

#include <algorithm>
#include <limits>

#include "base/error.hpp"
#include "graph/inference.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

using Reals = std::vector<double>;

/// The most values that one question looks at. It keeps the cost of a chain of folds linear.
constexpr int kMaxSteps = 96;

std::optional<Bytes> load_if_present(const Constant& constant) {
  try {
    return constant.load();
  } catch (const Error& error) {
    if (error.status() != BP_UNAVAILABLE) throw;
    return std::nullopt;
  }
}

Reals stored_elements(const Constant& constant) {
  Reals elements(element_count(constant.shape), 1);
  const std::optional<Bytes> bytes = load_if_present(constant);
  for (size_t i = 0; bytes && i < elements.size(); ++i) {
    elements[i] = load_real(constant.dtype, bytes->data, i);
  }
  return elements;
}

/// Without their signs, floats are in the order of their bits, so nothing has to be decoded.
template <class Bits>
void include(Magnitudes& range, DType dtype, const void* bytes, size_t first, size_t count) {
  Bits infinity = 0;
  store_real(dtype, &infinity, 0, INFINITY);
  Bits low = infinity;
  Bits high = 0;
  for (const Bits element : std::span(static_cast<const Bits*>(bytes) + first, count)) {
    const Bits size = element & (std::numeric_limits<Bits>::max() >> 1U);
    low = std::min(low, size == 0 ? infinity : size);
    high = std::max(high, size < infinity ? size : Bits{0});
  }
  range.smallest = std::min(range.smallest, load_real(dtype, &low, 0));
  range.largest = std::max(range.largest, load_real(dtype, &high, 0));
}

/// An op of one input is given that input twice.
constexpr struct {
  std::string_view op;
  size_t inputs;
  double (*apply)(double, double);
} kArithmetic[] = {
    {"Add", 2, [](double a, double b) { return a + b; }},
    {"Cast", 1, [](double a, double) { return a; }},
    {"Div", 2, [](double a, double b) { return a / b; }},
    {"Expand", 1, [](double a, double) { return a; }},
    {"Mul", 2, [](double a, double b) { return a * b; }},
    {"Neg", 1, [](double a, double) { return -a; }},
    {"Sqrt", 1, [](double a, double) { return std::sqrt(a); }},
    {"Sub", 2, [](double a, double b) { return a - b; }},
};

Reals broadcast(Reals elements, const Dims& from, const Shape& to) {
  if (elements.size() == element_count(to)) return elements;
  Reals result;
  for (const int64_t position : broadcast_positions(from, to)) result.push_back(elements[position]);
  return result;
}

}  // namespace

double smallest_normal(DType dtype) {
  if (dtype == DType::f16) return 0x1p-14;
  return dtype == DType::f64 ? std::numeric_limits<double>::min()
                             : std::numeric_limits<float>::min();
}

std::vector<Magnitudes> scan_magnitudes(const Constant& constant, std::optional<size_t> axis) {
  const size_t count = element_count(constant.shape);
  const size_t run = axis ? element_count(std::span(constant.shape).subspan(*axis + 1)) : count;
  std::vector<Magnitudes> ranges(axis ? constant.shape[*axis] : 1);
  const std::optional<Bytes> bytes = load_if_present(constant);
  if (!bytes) return std::vector(ranges.size(), Magnitudes{1, 1});
  const auto scan = constant.dtype == DType::f64   ? include<uint64_t>
                    : constant.dtype == DType::f32 ? include<uint32_t>
                                                   : include<uint16_t>;
  for (size_t first = 0; first < count; first += run) {
    scan(ranges[first / run % ranges.size()], constant.dtype, bytes->data, first, run);
  }
  return ranges;
}

std::optional<Reals> ConstantReader::elements(ValueId value) const {
  int budget = kMaxSteps;
  return elements(value, budget);
}

std::optional<Reals> ConstantReader::elements(ValueId value, int& budget) const {
  const Value& known = graph_[value];
  const DType dtype = known.facts.dtype;
  const std::optional<Shape> shape = known.facts.fixed_shape();
  if (--budget < 0 || !known.constant || !contains(kFloats, dtype) || !shape ||
      element_count(*shape) > kQuickToRead) {
    return std::nullopt;
  }
  if (known.facts.reals) return known.facts.reals;
  if (known.data) return stored_elements(*known.data);
  const Node* node = producer_(value);
  if (node == nullptr || node->def == nullptr) return std::nullopt;
  if (node->def->is(kView)) return elements(node->inputs[0], budget);
  if (node->op == "ConstantOfShape") return Reals(element_count(*shape), fill_of(*node));

  const auto* row = std::ranges::find(kArithmetic, node->op, [](const auto& r) { return r.op; });
  if (row == std::end(kArithmetic)) return std::nullopt;
  std::vector<Reals> operands;
  for (const ValueId input : std::span(node->inputs).first(row->inputs)) {
    std::optional<Reals> operand = elements(input, budget);
    if (!operand) return std::nullopt;
    operands.push_back(broadcast(std::move(*operand), *graph_[input].facts.shape, *shape));
  }
  Reals& result = operands.front();
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] = rounded(dtype, row->apply(result[i], operands.back()[i]));
  }
  return std::move(result);
}

bool ConstantReader::is_finite(ValueId value) const {
  const std::optional<Reals> numbers = elements(value);
  return numbers && std::ranges::all_of(*numbers, [](double x) { return std::isfinite(x); });
}

std::optional<Magnitudes> ConstantReader::magnitudes(ValueId value) const {
  int budget = kMaxSteps;
  return magnitudes(value, budget);
}

std::optional<Magnitudes> ConstantReader::magnitudes(ValueId value, int& budget) const {
  const Value& known = graph_[value];
  if (--budget < 0 || !known.constant || !contains(kFloats, known.facts.dtype)) return std::nullopt;
  if (known.data) {
    const auto [found, is_new] = scanned_.try_emplace(value);
    if (is_new) found->second = scan_magnitudes(*known.data, std::nullopt)[0];
    return found->second;
  }
  if (const std::optional<Reals> numbers = elements(value)) {
    Magnitudes range;
    include<uint64_t>(range, DType::f64, numbers->data(), 0, numbers->size());
    return range;
  }
  const Node* node = producer_(value);
  if (node == nullptr || node->def == nullptr) return std::nullopt;
  const bool multiplies = node->op == "Mul";
  if (!multiplies && node->op != "Cast" && !node->def->is(kView | kMovement)) return std::nullopt;
  std::optional<Magnitudes> total;
  for (const ValueId input : node->inputs) {
    if (input == kAbsent || !contains(kFloats, graph_[input].facts.dtype)) continue;
    const std::optional<Magnitudes> part = magnitudes(input, budget);
    if (!part) return std::nullopt;
    if (!total) {
      total = part;
    } else if (multiplies) {
      total = {total->smallest * part->smallest, total->largest * part->largest};
    } else {
      total = {std::min(total->smallest, part->smallest), std::max(total->largest, part->largest)};
    }
  }
  return total;
}

double fill_of(const Node& constant_of_shape) {
  const auto found = constant_of_shape.attributes.find("value");
  if (found == constant_of_shape.attributes.end()) return 0;
  return stored_elements(*std::get<ConstantPtr>(found->second)).at(0);
}

}  // namespace bp
