#include "graph/inference.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.hpp"
#include "graph/irregular.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

/// Longer shape inputs of unknown content are treated as being of unknown length.
constexpr int64_t kLongestUnknownList = 2 * kMaxRank;

bool may_be(const Dim& dim, const Dim& expected) {
  return !dim.is_constant() || !expected.is_constant() || dim.value() == expected.value();
}

void check_size(const Dims& shape) {
  std::array<int64_t, kMaxRank> extents{};
  if (shape.size() > kMaxRank) element_count(Shape(shape.size()));
  for (size_t i = 0; i < shape.size(); ++i) extents[i] = shape[i].lowest();
  element_count(std::span(extents).first(shape.size()));
}

}  // namespace

Inference::Inference(const Node& inferred, std::span<const Facts* const> inputs)
    : node(inferred), inputs_(inputs), outputs_(inferred.outputs.size()) {
  const OpDef& def = *node.def;
  // The rules of control ops check their own operands, which need not be tensors.
  if (def.is(kControl)) return;
  std::array<DType, 4> bound{};
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!has(i)) continue;
    const Operand& operand = def.input(i);
    require((!facts(i).sequence && !facts(i).optional) || def.name == "Identity",
            "input {} must be a tensor", operand.name);
    const DType dtype = facts(i).dtype;
    if (dtype == DType::unknown) continue;
    if (!contains(operand.dtypes, dtype)) {
      require(false, "input {} is {}, and must be one of {}", operand.name, dtype,
              names(operand.dtypes));
    }
    if (operand.variable < 0) continue;
    DType& variable = bound.at(operand.variable);
    require(variable == DType::unknown || variable == dtype,
            "input {} is {}, and must be {} like an earlier input", operand.name, dtype, variable);
    variable = dtype;
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Operand& operand = def.output(i);
    outputs_[i].dtype = operand.variable >= 0
                            ? bound.at(operand.variable)
                            : static_cast<DType>(std::countr_zero(operand.dtypes));
  }
}

std::vector<Facts> Inference::finish() {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (node.outputs[i] == kAbsent) continue;
    const Facts& facts = outputs_[i];
    const Operand& operand = node.def->output(i);
    if (facts.dtype != DType::unknown && !contains(operand.dtypes, facts.dtype)) {
      require(false, "output {} would be {}, and must be one of {}", operand.name, facts.dtype,
              names(operand.dtypes));
    }
    if (facts.shape) check_size(*facts.shape);
  }
  return std::move(outputs_);
}

void Inference::refuse(const char* message, std::initializer_list<MessagePart> parts) const {
  std::string text;
  std::string_view rest = message;
  for (const MessagePart& part : parts) {
    const size_t slot = rest.find("{}");
    text += rest.substr(0, slot);
    part.append_to(text);
    rest.remove_prefix(slot + 2);
  }
  fail(BP_INVALID, text, rest);
}

const std::string& Inference::input_name(size_t i) const { return node.def->input(i).name; }

const Dims& Inference::shape(size_t i) const {
  if (!ranked(i)) throw RankUnknown();
  return *facts(i).shape;
}

const Dims& Inference::shape(size_t i, size_t rank) const {
  const Dims& dims = shape(i);
  require(dims.size() == rank, "input {} has shape {}, and must have rank {}", input_name(i), dims,
          rank);
  return dims;
}

const Dims& Inference::shape_at_least(size_t i, size_t rank) const {
  const Dims& dims = shape(i);
  require(dims.size() >= rank, "input {} has shape {}, and must have rank {} or more",
          input_name(i), dims, rank);
  return dims;
}

Dims Inference::list(size_t i) const {
  const Dims& dims = shape(i);
  require(!is_table(dims), "input {} has shape {}, and must be a list", input_name(i), dims);
  if (dims.size() > 1) {
    fail_irregular(kShapedList, "input ", input_name(i), " has shape ", dims,
                   ", and must be a list");
  }
  if (facts(i).ints) return *facts(i).ints;
  const int64_t length = product(dims).value();
  if (length < 0 || length > kLongestUnknownList) throw RankUnknown();
  Dims elements(length);
  for (Dim& element : elements) element = Dim::unknown();
  return elements;
}

bool Inference::has_length(size_t i) const {
  return !has(i) || (ranked(i) && std::ranges::all_of(shape(i), &Dim::is_constant));
}

std::optional<Shape> Inference::constants(size_t i) const {
  Shape numbers;
  if (!has(i)) return numbers;
  if (!ranked(i) || (!facts(i).ints && product(shape(i)) != 0)) return std::nullopt;
  for (const Dim& element : list(i)) {
    if (!element.is_constant()) return std::nullopt;
    numbers.push_back(element.value());
  }
  return numbers;
}

Dim Inference::scalar(size_t i) const {
  expect_single(i);
  return facts(i).ints ? facts(i).ints->at(0) : Dim::unknown();
}

bool Inference::flag(const char* attribute) const { return node.get_int(attribute) != 0; }

int64_t Inference::at_least(const char* attribute, int64_t lowest) const {
  require(node.has(attribute), "the attribute {} is missing", attribute);
  return each_at_least(attribute, 1, lowest)[0];
}

Shape Inference::each_at_least(const char* attribute, size_t count, int64_t lowest) const {
  const auto given = node.get_ints(attribute);
  Shape numbers(given.begin(), given.end());
  if (!node.has(attribute)) numbers.assign(count, lowest);
  require(numbers.size() == count, "the attribute {} has {} values, and must have {}", attribute,
          numbers.size(), count);
  for (const int64_t number : numbers) {
    require(number >= lowest && number <= INT32_MAX,
            "the attribute {} holds {}, and must be from {} to 2^31 - 1", attribute, number,
            lowest);
  }
  return numbers;
}

DType Inference::dtype_attribute(const char* attribute, DType absent) const {
  const int64_t number = node.get_int(attribute);
  if (number == 0 && absent != DType::unknown) return absent;
  const std::optional<DType> dtype = dtype_from_number(number);
  if (!dtype && node.has(attribute)) {
    fail(BP_UNSUPPORTED, "the attribute ", attribute, " is ", number,
         ", which is not a supported dtype");
  }
  return dtype.value_or(absent);
}

size_t Inference::axis(int64_t number, size_t rank) const {
  const auto count = static_cast<int64_t>(rank);
  require(number >= -count && number < count, "axis {} is out of range for rank {}", number, rank);
  return static_cast<size_t>(number < 0 ? number + count : number);
}

size_t Inference::axis(size_t rank) const { return axis(node.get_int("axis"), rank); }

Shape Inference::axes(std::span<const int64_t> numbers, size_t rank) const {
  Shape found;
  std::vector<bool> seen(rank);
  for (const int64_t number : numbers) {
    const size_t index = axis(number, rank);
    if (seen[index]) fail_irregular(kLooseAxes, "axis ", index, " is given twice");
    seen[index] = true;
    found.push_back(static_cast<int64_t>(index));
  }
  return found;
}

Dim Inference::same(const Dim& a, const Dim& b, const char* what) const {
  require(may_be(a, b), "{} differ: {} and {}", what, a, b);
  return b.is_constant() ? b : a;
}

Dim Inference::divide(const Dim& a, const Dim& b, const char* what) const {
  require(b != 0 && (!a.is_constant() || !b.is_constant() || exact_div(a, b)),
          "{} is {}, which is not a multiple of {}", what, a, b);
  return floor_div(a, b);
}

void Inference::expect(size_t i, std::span<const Dim> expected) const {
  if (!has(i) || !ranked(i) || std::ranges::equal(shape(i), expected, may_be)) return;
  require(false, "input {} has shape {}, and must have {}", input_name(i), shape(i),
          Dims(expected.begin(), expected.end()));
}

void Inference::expect(size_t i, std::initializer_list<Dim> expected) const {
  expect(i, std::span(expected.begin(), expected.size()));
}

void Inference::expect_single(size_t i) const {
  if (!has(i) || !ranked(i)) return;
  require(may_be(product(shape(i)), 1), "input {} has shape {}, and must have one element",
          input_name(i), shape(i));
}

void Inference::expect_broadcasts_to(size_t i, std::span<const Dim> target) const {
  if (!has(i) || !ranked(i)) return;
  const Dims& dims = shape(i);
  const auto fits = [](const Dim& from, const Dim& to) { return from == 1 || may_be(from, to); };
  if (dims.size() <= target.size() && std::ranges::equal(dims, target.last(dims.size()), fits)) {
    return;
  }
  require(false, "input {} has shape {}, which does not broadcast to {}", input_name(i), dims,
          Dims(target.begin(), target.end()));
}

Dims Inference::broadcast(const Dims& a, const Dims& b) const {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    Dim& dim = result[result.size() - shorter.size() + i];
    std::optional<Dim> extent = broadcast_extent(dim, shorter[i]);
    require(extent.has_value(), "the shapes {} and {} do not broadcast", a, b);
    dim = std::move(*extent);
  }
  return result;
}

void Inference::set(size_t i, Dims shape) {
  for (Dim& dim : shape) {
    if (dim.lowest() >= 0) continue;
    require(dim.highest() >= 0, "the output would have the negative dimension {}", dim);
    dim = dim.highest() == INT64_MAX && dim.lowest() == INT64_MIN ? Dim::symbol() : maximum(dim, 0);
  }
  output(i).shape = std::move(shape);
}

void Inference::set(size_t i, std::initializer_list<Dim> shape) { set(i, Dims(shape)); }

std::optional<Shape> Inference::small_shape(size_t i) {
  std::optional<Shape> fixed = output(i).fixed_shape();
  if (fixed && element_count(*fixed) > kSmallTensor) fixed.reset();
  return fixed;
}

void Inference::pick(size_t i, const Facts& source, std::span<const int64_t> positions) {
  Facts& to = output(i);
  if (source.ints) {
    to.ints.emplace().reserve(positions.size());
    for (const int64_t position : positions) to.ints->push_back(source.ints->at(position));
  } else if (source.reals) {
    to.reals.emplace().reserve(positions.size());
    for (const int64_t position : positions) to.reals->push_back(source.reals->at(position));
  }
}

Dims unknown_shape(size_t rank) {
  Dims shape(rank);
  for (Dim& dim : shape) dim = Dim::symbol();
  return shape;
}

Dims part(const Dims& dims, size_t begin, size_t end) {
  end = std::min(end, dims.size());
  return {dims.data() + std::min(begin, end), dims.data() + end};
}

Dims joined(Dims front, std::span<const Dim> back) {
  front.reserve(front.size() + back.size());
  for (const Dim& dim : back) front.push_back(dim);
  return front;
}

bool is_table(const Dims& dims) {
  return std::ranges::count_if(dims, [](const Dim& dim) { return dim.lowest() > 1; }) > 1;
}

Shape dense_strides(const Dims& shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1].value();
  return strides;
}

Shape strided_positions(const Shape& shape, const Shape& strides, int64_t start) {
  Shape positions(element_count(shape), start);
  for (int64_t element = 0; element < std::ssize(positions); ++element) {
    int64_t rest = element;
    for (size_t i = shape.size(); i-- > 0; rest /= shape[i]) {
      positions[element] += (rest % shape[i]) * strides[i];
    }
  }
  return positions;
}

Shape broadcast_positions(const Dims& from, const Shape& to) {
  const Shape dense = dense_strides(from);
  Shape strides(to.size());
  for (size_t i = 0; i < from.size(); ++i) {
    strides[to.size() - from.size() + i] = from[i] == 1 ? 0 : dense[i];
  }
  return strided_positions(to, strides);
}

double rounded(DType dtype, double value) {
  uint64_t bytes = 0;
  store_real(dtype, &bytes, 0, value);
  return load_real(dtype, &bytes, 0);
}

Dim wrapped(DType dtype, const Dim& value) {
  if (value.is_constant()) {
    uint64_t bytes = 0;
    store_int(dtype, &bytes, 0, value.value());
    return load_int(dtype, &bytes, 0);
  }
  if (dtype == DType::boolean) return never_equal(value, 0) ? 1 : Dim::unknown(0, 1);
  const bool fits = bits(dtype) >= 32 && (contains(kSigned, dtype) || value.lowest() >= 0);
  return fits ? value : Dim::unknown();
}

}  // namespace bp
