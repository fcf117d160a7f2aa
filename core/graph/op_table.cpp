#include "graph/op_table.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace bp {
namespace {

using Kind = AttributeDef::Kind;

/// In the order of AttributeDef::Kind.
constexpr const char* kKindPhrases[] = {
    "an integer",       "an integer", "a list of integers", "a float",
    "a list of floats", "a string",   "a list of strings",  "a tensor"};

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
