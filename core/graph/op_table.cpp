#include "graph/op_table.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "graph/ops/rows.hpp"

namespace bp {
namespace {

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

constexpr std::string_view kVariables = "TUVW";
/// In the order of AttributeDef::Kind.
constexpr std::string_view kKindWords[] = {"flag",   "int",    "ints",    "float",
                                           "floats", "string", "strings", "tensor"};
constexpr const char* kKindPhrases[] = {
    "an integer",       "an integer", "a list of integers", "a float",
    "a list of floats", "a string",   "a list of strings",  "a tensor"};

/// Removes from `text`, and returns, what comes before the separator.
std::string_view take(std::string_view& text, std::string_view separator) {
  const size_t end = text.find(separator);
  const std::string_view head = text.substr(0, end);
  text.remove_prefix(end == std::string_view::npos ? text.size() : end + separator.size());
  return head;
}

bp_dtypes parse_dtypes(std::string_view text) {
  bp_dtypes set = 0;
  while (!text.empty()) {
    const std::string_view word = take(text, "|");
    const Group* group = std::ranges::find(kGroups, word, &Group::name);
    set |= group != std::end(kGroups) ? group->dtypes : bit(dtype_from_name(word).value());
  }
  return set;
}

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

OpDef parse_row(const ops::Row& row) {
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
  using namespace ops;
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

[[noreturn]] void refuse(const Node& node, const std::string& why) {
  fail(BP_INVALID, node_label(node), ": ", why);
}

void check_operands(const Node& node, std::span<const ValueId> given,
                    std::span<const Operand> operands, std::string_view noun) {
  const bool variadic = !operands.empty() && operands.back().variadic;
  for (size_t i = 0; i < std::max(given.size(), operands.size()); ++i) {
    const bool present = i < given.size() && given[i] != kAbsent;
    if (i >= operands.size() && !variadic) {
      refuse(node, concat("it has ", counted(given.size(), noun), ", and the op has at most ",
                          operands.size()));
    }
    const Operand& operand = operands[std::min(i, operands.size() - 1)];
    // One of several outputs may go unread, as with Split or TopK.
    const bool unread =
        noun == "output" && i < given.size() && given.size() > 1 && operand.variadic;
    const bool needed = !operand.optional || (operand.variadic && i < given.size());
    if (!present && needed && !unread) {
      refuse(node, concat(noun, " ", i, " (", operand.name, ") is missing"));
    }
  }
}

/// The number of values, if the attribute holds the right sort.
std::optional<size_t> length_of(const Attribute& value, Kind kind) {
  if (const auto* ints = std::get_if<std::vector<int64_t>>(&value)) {
    if (kind == Kind::kFlag || kind == Kind::kInt || kind == Kind::kInts) return ints->size();
  } else if (const auto* floats = std::get_if<std::vector<float>>(&value)) {
    if (kind == Kind::kFloat || kind == Kind::kFloats) return floats->size();
  } else if (const auto* strings = std::get_if<std::vector<std::string>>(&value)) {
    if (kind == Kind::kString || kind == Kind::kStrings) return strings->size();
  } else if (kind == Kind::kTensor && std::get<ConstantPtr>(value)) {
    return 1;
  }
  return std::nullopt;
}

void complete_attribute(Node& node, const AttributeDef& def) {
  const auto found = node.attributes.find(def.name);
  if (found == node.attributes.end()) {
    if (def.required) refuse(node, concat("the attribute ", def.name, " is missing"));
    if (def.fallback) node.attributes.emplace(def.name, *def.fallback);
    return;
  }
  const bool list =
      def.kind == Kind::kInts || def.kind == Kind::kFloats || def.kind == Kind::kStrings;
  const std::optional<size_t> length = length_of(found->second, def.kind);
  if (!length || (!list && length != 1)) {
    refuse(node, concat("the attribute ", def.name, " must be ",
                        kKindPhrases[static_cast<size_t>(def.kind)]));
  }
  if (length == 0 && !def.required && !def.fallback) {
    node.attributes.erase(found);
  } else if (def.kind == Kind::kFlag) {
    int64_t& flag = std::get<std::vector<int64_t>>(found->second)[0];
    flag = flag != 0 ? 1 : 0;
  } else if (!def.choices.empty()) {
    const std::string_view choice = node.get_string(def.name);
    if (std::ranges::find(def.choices, choice) == def.choices.end()) {
      refuse(node, concat("the attribute ", def.name, " is ", quote(choice),
                          ", which is not one of ", join(def.choices)));
    }
  }
}

void drop_trailing_absent(std::vector<ValueId>& ids, std::span<const Operand> operands) {
  if (!operands.empty() && operands.back().variadic) return;
  while (ids.size() > operands.size() && ids.back() == kAbsent) ids.pop_back();
}

}  // namespace

std::span<const OpDef> op_table() {
  // Never destroyed, because a host's threads may still use it at exit.
  static const auto* const table = new std::vector<OpDef>(build_table());
  return *table;
}

const OpDef* find_op(std::string_view name) {
  const auto table = op_table();
  const auto found = std::ranges::partition_point(
      table, [&](const OpDef& def) { return std::string_view(def.name) < name; });
  return found != table.end() && found->name == name ? &*found : nullptr;
}

std::string node_label(const Node& node) {
  return concat("node ", quote(node.name), " (", printable(node.op), ")");
}

void complete(Node& node) {
  node.def = find_op(node.op);
  if (node.def == nullptr) {
    if (node.op.find("::") != std::string::npos) return;
    fail(BP_UNSUPPORTED, node_label(node), ": Backplane has no such op");
  }
  const OpDef& def = *node.def;
  drop_trailing_absent(node.inputs, def.inputs);
  drop_trailing_absent(node.outputs, def.outputs);
  check_operands(node, node.inputs, def.inputs, "input");
  check_operands(node, node.outputs, def.outputs, "output");
  for (const auto& attribute : node.attributes) {
    const std::string& name = attribute.first;
    if (std::ranges::find(def.attributes, name, &AttributeDef::name) == def.attributes.end()) {
      refuse(node, concat("the op has no attribute ", quote(name)));
    }
  }
  for (const AttributeDef& attribute : def.attributes) complete_attribute(node, attribute);
}

}  // namespace bp
