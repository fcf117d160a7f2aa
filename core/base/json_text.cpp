#include "base/json_text.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace bp {
namespace {

std::string members(JsonFields fields, std::string_view separator) {
  std::string text;
  for (const auto& [key, value] : fields) {
    text += concat(text.empty() ? "" : separator, "\"", key, "\": ", value);
  }
  return text;
}

}  // namespace

std::string json_string(std::string_view text) {
  // Escaping all but ASCII keeps control characters away from a terminal that shows the JSON.
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

std::string json_strings(std::span<const std::string> items) {
  std::vector<std::string> quoted;
  for (const std::string& item : items) quoted.push_back(json_string(item));
  return concat("[", join(quoted), "]");
}

std::string json_object(JsonFields fields) { return concat("{", members(fields, ", "), "}"); }

std::string json_lines(std::span<const std::string> items) {
  std::string text;
  for (const std::string& item : items) text += concat(text.empty() ? "\n    " : ",\n    ", item);
  return concat("[", text, items.empty() ? "]" : "\n  ]");
}

std::string json_document(JsonFields fields) {
  return concat("{\n  ", members(fields, ",\n  "), "\n}\n");
}

}  // namespace bp
