// Reads the families' rows into the op table.
#include "graph/ops/rows.hpp"

#include <algorithm>
#include <charconv>

namespace bp {
namespace {

using namespace ops;
using Kind = AttributeDef::Kind;

struct Group {
  std::string_view name;
  bp_dtypes dtypes;
};

constexpr bp_dtypes kPlain = kFloats | kIntegers | bit(DType::boolean);
constexpr bp_dtypes kFloat8 =
    bit(DType::f8e4m3fn) | bit(DType::f8e4m3fnuz) | bit(DType::f8e5m2) | bit(DType::f8e5m2fnuz);
constexpr bp_dtypes kFloat6 = bit(DType::f6e2m3) | bit(DType::f6e3m2);
constexpr bp_dtypes kPacked =
    bit(DType::i4) | bit(DType::u4) | bit(DType::i2) | bit(DType::u2) | bit(DType::f4e2m1);

constexpr Group kGroups[] = {
    {"float", kFloats},
    {"half", kHalves},
    {"int", kIntegers},
    {"signed", kSigned},
    {"index", kIndices},
    {"wide", kIndices | bit(DType::u32) | bit(DType::u64)},
    {"byte", bit(DType::i8) | bit(DType::u8)},
    {"number", kFloats | kIntegers},
    {"plain", kPlain},
    {"float8", kFloat8},
    {"float6", kFloat6},
    {"packed", kPacked},
    {"any", kPlain | kFloat8 | kFloat6 | kPacked | bit(DType::f8e8m0)},
};

/// In the order of AttributeDef::Kind.
constexpr std::string_view kKindWords[] = {"flag",   "int",    "ints",    "float",
                                           "floats", "string", "strings", "tensor"};

std::vector<Operand> parse_operands(std::string_view text, std::span<const bp_dtypes> variables) {
  std::vector<Operand> operands;
  while (!text.empty()) {
    std::string_view word = take(text, " ");
    Operand& operand = operands.emplace_back();
    operand.name = take(word, ":");
    const auto marked = [&](char mark) { return word.find(mark) != std::string_view::npos; };
    operand.optional = marked('?');
    operand.variadic = marked('*');
    operand.shape_input = marked('!');
    operand.metadata_only = marked('~');
    const size_t variable = kVariables.find(word[0]);
    if (variable < variables.size()) {
      operand.variable = static_cast<int>(variable);
      operand.dtypes = variables[variable];
    } else {
      operand.dtypes = parse_dtypes(word.substr(0, word.find_first_of("?*!~")));
    }
  }
  return operands;
}

template <class T>
std::vector<T> parse_numbers(std::string_view text) {
  std::vector<T> numbers;
  while (!text.empty()) {
    const std::string_view word = take(text, ",");
    std::from_chars(word.begin(), word.end(), numbers.emplace_back());
  }
  return numbers;
}

AttributeDef parse_attribute(std::string_view text) {
  AttributeDef def;
  def.name = take(text, ":");
  const size_t mark = text.find_first_of("=!");
  def.kind = static_cast<Kind>(std::ranges::find(kKindWords, text.substr(0, mark)) - kKindWords);
  if (mark == std::string_view::npos) return def;
  def.required = text[mark] == '!';
  text.remove_prefix(mark + 1);
  if (def.kind == Kind::kString) def.choices = split(text, '|');
  if (def.required) return def;
  switch (def.kind) {
    case Kind::kString: def.fallback = std::vector{def.choices[0]}; break;
    case Kind::kStrings: def.fallback = split(text, ','); break;
    case Kind::kFloat: def.fallback = parse_numbers<float>(text); break;
    default: def.fallback = parse_numbers<int64_t>(text);
  }
  return def;
}

OpDef parse_row(const Row& row) {
  OpDef def;
  def.flags = row.flags;
  def.infer = row.infer;
  std::string_view text = row.signature;
  const std::string_view inputs = take(text, "-> ");
  const std::string_view outputs = take(text, "; ");
  while (!text.empty()) def.variables.push_back(parse_dtypes(take(text, " ").substr(2)));
  def.inputs = parse_operands(inputs, def.variables);
  def.outputs = parse_operands(outputs, def.variables);
  for (text = row.attributes; !text.empty();) {
    def.attributes.push_back(parse_attribute(take(text, " ")));
  }
  return def;
}

std::vector<OpDef> build_table() {
  std::map<std::string_view, const Row*> rows;
  for (const auto family :
       {attention_rows, control_rows, elementwise_rows, generator_rows, indexing_rows, matrix_rows,
        movement_rows, normalization_rows, quantization_rows, recurrent_rows, reduction_rows,
        sampling_rows, signal_rows, view_rows, window_rows}) {
    for (const Row& row : family()) {
      for (std::string_view names = row.names; !names.empty();) rows[take(names, " ")] = &row;
    }
  }
  std::vector<OpDef> table;
  table.reserve(rows.size());
  for (const auto& [name, row] : rows) table.emplace_back(parse_row(*row)).name = name;
  return table;
}

}  // namespace

std::string_view ops::take(std::string_view& text, std::string_view separator) {
  const size_t end = text.find(separator);
  const std::string_view head = text.substr(0, end);
  text.remove_prefix(end == std::string_view::npos ? text.size() : end + separator.size());
  return head;
}

bool ops::has_word(std::string_view list, std::string_view word) {
  while (!list.empty()) {
    if (take(list, " ") == word) return true;
  }
  return false;
}

bp_dtypes ops::parse_dtypes(std::string_view text) {
  bp_dtypes set = 0;
  while (!text.empty()) {
    const std::string_view word = take(text, "|");
    const Group* group = std::ranges::find(kGroups, word, &Group::name);
    set |= group != std::end(kGroups) ? group->dtypes : bit(dtype_from_name(word).value());
  }
  return set;
}

std::span<const OpDef> op_table() {
  // Never destroyed, because a host's threads may still use it at exit.
  static const auto* const table = new std::vector<OpDef>(build_table());
  return *table;
}

}  // namespace bp
