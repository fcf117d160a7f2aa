// Writing JSON with one record on each line, which reads well and diffs well. Values are JSON text.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace bp {

using JsonFields = std::initializer_list<std::pair<std::string_view, std::string>>;

/// Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);
std::string json_strings(std::span<const std::string> items);
/// On one line.
std::string json_object(JsonFields fields);
/// An array with an item on each line, for a field of a document.
std::string json_lines(std::span<const std::string> items);
/// An object with a field on each line.
std::string json_document(JsonFields fields);

}  // namespace bp
