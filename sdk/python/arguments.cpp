#include "arguments.hpp"

#include <array>

namespace backplane::python {
namespace {

std::string from_bytes(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  const auto bytes = nb::steal<nb::bytes>(made);
  return {bytes.c_str(), bytes.size()};
}

}  // namespace

nb::str to_str(const std::string& text) {
  PyObject* made = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  if (made == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(made);
}

std::string to_text(nb::handle text) {
  return from_bytes(PyUnicode_AsEncodedString(nb::str(text).ptr(), "utf-8", "surrogateescape"));
}

std::string to_path(nb::handle path) {
  PyObject* bytes = nullptr;
  return from_bytes(PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&bytes)) == 0 ? nullptr
                                                                                       : bytes);
}

Options to_options(nb::handle options) {
  Options list;
  if (options.is_none()) return list;
  for (const nb::handle item : options.attr("items")()) {
    const nb::object value = item[1];
    const char* flag = value.is(Py_True) ? "on" : "off";
    list.emplace_back(to_text(item[0]), nb::isinstance<nb::bool_>(value) ? flag : to_text(value));
  }
  return list;
}

DType to_dtype(const std::string& name) {
  std::string known;
  for (bp_dtype number = 0; number < 64; ++number) {
    const char* candidate = bp_dtype_name(number);
    if (candidate == nullptr) continue;
    if (name == candidate) return static_cast<DType>(number);
    known += (known.empty() ? "" : ", ") + std::string(candidate);
  }
  throw Error(BP_INVALID, "'" + name + "' is not a dtype. They are " + known);
}

Format to_format(const std::string& name) {
  constexpr std::array kNames{"summary", "json", "nodes", "dot"};
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end())
    throw Error(BP_INVALID, "'" + name + "' is not a format. They are summary, json, nodes, dot");
  return static_cast<Format>(found - kNames.begin());
}

nb::tuple to_tuple(const Shape& shape) {
  nb::list dims;
  for (const int64_t dim : shape) dims.append(dim);
  return nb::tuple(dims);
}

}  // namespace backplane::python
