// Python's values as the C++ API takes them. A wrong one gets a TypeError or a ValueError that
// names the argument.
#pragma once

#include "interpreter.hpp"

namespace backplane::python {

/// An argument, or an item of one. It becomes text only for an error.
class Name {
 public:
  Name(const char* argument) : argument_(argument) {}
  Name(const char* argument, const std::string& key) : argument_(argument), key_(&key) {}
  Name(const char* argument, size_t index) : argument_(argument), index_(index) {}

  /// "'shape'", "shape[0]" or "inputs['x']"
  std::string text() const;
  /// Raises a TypeError: "NAME must be EXPECTED, not TYPE".
  [[noreturn]] void wrong_type(nb::handle value, const char* expected) const;
  /// Raises an Error that is also a ValueError: "NAME FAULT".
  [[noreturn]] void wrong_value(const std::string& fault) const;

 private:
  static constexpr size_t kWhole = SIZE_MAX;

  const char* argument_;
  const std::string* key_ = nullptr;
  size_t index_ = kWhole;
};

/// Declares an argument that takes any object, None included, so that its check can name it.
inline auto any(const char* name) { return nb::arg(name).none(); }

/// Text from the library, which may hold a model's names in any encoding.
nb::str to_str(const std::string& text);
nb::tuple to_tuple(const Shape& shape);
bool has_attribute(nb::handle value, const char* attribute);

/// A str, with the bytes that `to_str` could not decode restored.
std::string to_text(nb::handle text, const Name& name);
/// A str, bytes or os.PathLike.
std::string to_path(nb::handle path, const Name& name);
bool to_bool(nb::handle flag, const Name& name);
int64_t to_int(nb::handle number, const Name& name, int64_t least = INT64_MIN,
               int64_t most = INT64_MAX);
/// Any iterable but text or a mapping.
nb::list to_list(nb::handle items, const Name& name, const char* expected);
std::vector<std::string> to_texts(nb::handle items, const char* name);
/// A mapping's items, whose keys must be text.
std::vector<std::pair<std::string, nb::object>> to_items(nb::handle mapping, const char* name,
                                                         const char* expected);
/// None or a mapping. True and False become "on" and "off".
Options to_options(nb::handle options);
DType to_dtype(nb::handle dtype, const Name& name);
/// One of the formats up to `last`.
Format to_format(nb::handle format, Format last);

/// An instance of one of the extension's classes.
template <class T>
T& to_object(nb::handle value, const Name& name, const char* expected) {
  if (!nb::isinstance<T>(value) || !nb::inst_ready(value)) name.wrong_type(value, expected);
  return *nb::inst_ptr<T>(value);
}

}  // namespace backplane::python
