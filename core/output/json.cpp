#include "output/json.hpp"

#include <nlohmann/json.hpp>

namespace bp {

// Escaping all but ASCII keeps control characters away from a terminal that shows the JSON.
Json::Json(const std::string& text)
    : text_(nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace)) {}

Json::Json(double number) : text_(nlohmann::json(number).dump()) {}

std::string Json::members(const Fields& fields, std::string_view separator) {
  std::string text;
  for (const auto& [key, value] : fields) {
    text += concat(text.empty() ? "" : separator, "\"", key, "\": ", value.text_);
  }
  return text;
}

Json Json::object(const Fields& fields) {
  Json json;
  json.text_ = concat("{", members(fields, ", "), "}");
  return json;
}

Json Json::lines(std::span<const Json> items) {
  Json json;
  json.text_ = "[";
  for (const Json& item : items) {
    json.text_ += concat(&item == items.data() ? "" : ",", "\n    ", item.text_);
  }
  json.text_ += items.empty() ? "]" : "\n  ]";
  return json;
}

std::string Json::document(const Fields& fields) {
  return concat("{\n  ", members(fields, ",\n  "), "\n}\n");
}

}  // namespace bp
