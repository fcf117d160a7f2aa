// Writing JSON with one record on each line, which reads well and diffs well.
#pragma once

#include <utility>

#include "output/text.hpp"

namespace bp {

/// A value, as its text. The default is null.
class Json {
 public:
  using Fields = std::vector<std::pair<std::string_view, Json>>;

  Json() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  /// Bytes that are not UTF-8 become U+FFFD.
  Json(const std::string& text);
  Json(const char* text) : Json(std::string(text)) {}
  Json(bool flag) : text_(flag ? "true" : "false") {}
  Json(double number);
  template <std::integral Number>
  Json(Number number) : text_(concat(number)) {}
  template <class Item>
  Json(const std::vector<Item>& items) {
    std::vector<std::string> texts;
    for (const Item& item : items) texts.push_back(Json(item).text_);
    text_ = concat("[", join(texts), "]");
  }
  // NOLINTEND(google-explicit-constructor)

  /// On one line.
  static Json object(const Fields& fields);
  /// An array with an item on each line, for a field of a document.
  static Json lines(std::span<const Json> items);
  /// An object with a field on each line.
  static std::string document(const Fields& fields);

 private:
  static std::string members(const Fields& fields, std::string_view separator);

  std::string text_ = "null";
};

}  // namespace bp
