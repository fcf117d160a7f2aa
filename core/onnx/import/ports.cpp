#include "onnx/import/ports.hpp"

#include <algorithm>

#include "output/text.hpp"

namespace bp::onnx {
namespace {

/// Exporters write these for "any size", with no promise that two of them are equal.
bool is_placeholder(std::string_view name) {
  constexpr std::string_view kWords[] = {"",     "?",    "*",   "-1",      "_",       "None",
                                         "none", "null", "unk", "unknown", "Unknown", "dynamic"};
  return std::ranges::count(kWords, name) > 0;
}

bool is_identifier(std::string_view name) {
  const auto digit = [](char c) { return c >= '0' && c <= '9'; };
  return !digit(name.front()) && std::ranges::all_of(name, [&](char c) {
    return c == '_' || digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  });
}

Dim declared_dim(const Dimension& dimension, Symbols* symbols) {
  if (dimension.extent >= 0) return dimension.extent;
  if (is_placeholder(dimension.name)) return Dim::symbol();
  // Messages quote symbols as they are.
  std::string name = printable(dimension.name);
  if (symbols == nullptr || !is_identifier(dimension.name)) return Dim::symbol(std::move(name));
  const auto [found, is_new] = symbols->try_emplace(dimension.name);
  if (is_new) found->second = Dim::symbol(std::move(name));
  return found->second;
}

}  // namespace

Facts declared_facts(const TypeProto& type, Symbols* symbols) {
  Facts facts;
  facts.dtype = dtype_from_number(type.element).value_or(DType::unknown);
  facts.sequence = type.sequence;
  facts.optional = type.optional;
  if (!type.shape || type.sequence) return facts;
  Shape least;
  facts.shape.emplace();
  for (const Dimension& dimension : *type.shape) {
    facts.shape->push_back(declared_dim(dimension, symbols));
    least.push_back(std::max<int64_t>(dimension.extent, 0));
  }
  element_count(least);
  return facts;
}

Port declared_port(const ValueInfo& info) {
  Port port;
  port.name = info.name;
  port.dtype = dtype_from_number(info.type.element).value_or(DType::unknown);
  if (!info.type.shape) return port;
  port.shape.emplace();
  for (const Dimension& dimension : *info.type.shape) {
    port.shape->push_back(std::max<int64_t>(dimension.extent, -1));
    const bool named = dimension.extent < 0 && !is_placeholder(dimension.name);
    port.dim_names.emplace_back(named ? dimension.name : "");
  }
  return port;
}

std::string foreign_kind(const TypeProto& type) {
  if (!type.foreign.empty()) return std::string(type.foreign);
  if (type.optional) return "an optional value";
  if (type.sequence) return "a sequence";
  if (type.element == 0 || dtype_from_number(type.element)) return {};
  return concat("a ", foreign_type_name(type.element), " tensor");
}

}  // namespace bp::onnx
