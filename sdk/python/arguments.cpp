#include "arguments.hpp"

#include <array>

namespace backplane::python {
namespace {

std::string from_bytes(nb::handle bytes, const Name& name) {
  std::string text(PyBytes_AsString(bytes.ptr()), PyBytes_Size(bytes.ptr()));
  if (text.find('\0') != std::string::npos) name.wrong_value("must not hold a null character");
  return text;
}

std::string encode(PyObject* encoded, const Name& name) {
  if (encoded != nullptr) return from_bytes(nb::steal(encoded), name);
  if (PyErr_ExceptionMatches(PyExc_UnicodeError) == 0) throw nb::python_error();
  PyErr_Clear();
  name.wrong_value("holds a character that cannot be encoded");
}

std::string to_option(nb::handle value, const Name& name) {
  if (PyBool_Check(value.ptr())) return value.is(Py_True) ? "on" : "off";
  if (PyUnicode_Check(value.ptr())) return to_text(value, name);
  if (has_attribute(value, "__fspath__")) return to_path(value, name);
  if (PyNumber_Check(value.ptr()) == 0) name.wrong_type(value, "a str, a number, a bool or a path");
  return to_text(checked(PyObject_Str, value.ptr()), name);
}

}  // namespace

std::string Name::text() const {
  if (key_ != nullptr) return argument_ + ("['" + *key_ + "']");
  if (index_ != kWhole) return argument_ + ("[" + std::to_string(index_) + "]");
  return std::string("'") + argument_ + "'";
}

void Name::wrong_type(nb::handle value, const char* expected) const {
  const std::string type = value.is_none() ? "None" : nb::inst_name(value).c_str();
  PyErr_SetObject(PyExc_TypeError, to_str(text() + " must be " + expected + ", not " + type).ptr());
  throw nb::python_error();
}

void Name::wrong_value(const std::string& fault) const {
  throw Error(BP_INVALID, text() + " " + fault);
}

nb::str to_str(const std::string& text) {
  PyObject* made = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  if (made == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(made);
}

nb::tuple to_tuple(const Shape& shape) {
  nb::list dims;
  for (const int64_t dim : shape) dims.append(dim);
  return nb::tuple(dims);
}

bool has_attribute(nb::handle value, const char* attribute) {
  return shielded(PyObject_HasAttrString, value.ptr(), attribute) != 0;
}

std::string to_text(nb::handle text, const Name& name) {
  if (!PyUnicode_Check(text.ptr())) name.wrong_type(text, "a str");
  return encode(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"), name);
}

std::string to_path(nb::handle path, const Name& name) {
  if (!PyUnicode_Check(path.ptr()) && !PyBytes_Check(path.ptr()) &&
      !has_attribute(path, "__fspath__")) {
    name.wrong_type(path, "a path");
  }
  const nb::object plain = checked(PyOS_FSPath, path.ptr());
  if (PyBytes_Check(plain.ptr())) return from_bytes(plain, name);
  return encode(PyUnicode_EncodeFSDefault(plain.ptr()), name);
}

bool to_bool(nb::handle flag, const Name& name) {
  if (!PyBool_Check(flag.ptr())) name.wrong_type(flag, "True or False");
  return flag.is(Py_True);
}

int64_t to_int(nb::handle number, const Name& name, int64_t least, int64_t most) {
  const nb::object whole = nb::steal(shielded(PyNumber_Index, number.ptr()));
  if (!whole.is_valid()) {
    if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
    PyErr_Clear();
    name.wrong_type(number, "an int");
  }
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(whole.ptr(), &overflow);
  if (overflow > 0 || value > most) name.wrong_value("must be at most " + std::to_string(most));
  if (overflow < 0 || value < least) name.wrong_value("must be at least " + std::to_string(least));
  return value;
}

nb::list to_list(nb::handle items, const Name& name, const char* expected) {
  PyObject* object = items.ptr();
  const bool iterable =
      PyType_GetSlot(Py_TYPE(object), Py_tp_iter) != nullptr || PySequence_Check(object) != 0;
  if (!iterable || PyUnicode_Check(object) || PyBytes_Check(object) || PyDict_Check(object)) {
    name.wrong_type(items, expected);
  }
  return nb::borrow<nb::list>(checked(PySequence_List, object));
}

std::vector<std::string> to_texts(nb::handle items, const char* name) {
  std::vector<std::string> list;
  for (const nb::handle item : to_list(items, name, "a sequence of str")) {
    list.push_back(to_text(item, {name, list.size()}));
  }
  return list;
}

std::vector<std::pair<std::string, nb::object>> to_items(nb::handle mapping, const char* name,
                                                         const char* expected) {
  if (!PyDict_Check(mapping.ptr()) && !has_attribute(mapping, "items")) {
    Name(name).wrong_type(mapping, expected);
  }
  std::vector<std::pair<std::string, nb::object>> items;
  const auto pairs = nb::borrow<nb::list>(checked(PyMapping_Items, mapping.ptr()));
  for (const nb::handle pair : pairs) {
    if (!PyTuple_Check(pair.ptr()) || nb::len(pair) != 2) Name(name).wrong_type(mapping, expected);
    const nb::handle key = PyTuple_GetItem(pair.ptr(), 0);
    if (!PyUnicode_Check(key.ptr())) Name(name).wrong_type(key, "keyed by str");
    items.emplace_back(to_text(key, name), nb::borrow(PyTuple_GetItem(pair.ptr(), 1)));
  }
  return items;
}

Options to_options(nb::handle options) {
  Options list;
  if (options.is_none()) return list;
  for (const auto& [key, value] : to_items(options, "options", "a mapping or None")) {
    list.emplace_back(key, to_option(value, {"options", key}));
  }
  return list;
}

DType to_dtype(nb::handle dtype, const Name& name) {
  const std::string text = to_text(dtype, name);
  std::string known;
  for (bp_dtype number = 0; number < 64; ++number) {
    const char* candidate = bp_dtype_name(number);
    if (candidate == nullptr) continue;
    if (text == candidate) return static_cast<DType>(number);
    known += (known.empty() ? "" : ", ") + std::string(candidate);
  }
  name.wrong_value("is '" + text + "', which is not a dtype. They are " + known);
}

Format to_format(nb::handle format, Format last) {
  constexpr std::array kNames{"summary", "json", "nodes", "dot"};
  const std::string text = to_text(format, "format");
  std::string known;
  for (size_t i = 0; i <= static_cast<size_t>(last); ++i) {
    if (text == kNames.at(i)) return static_cast<Format>(i);
    known += (known.empty() ? "" : ", ") + std::string(kNames.at(i));
  }
  Name("format").wrong_value("is '" + text + "', which is not a format. They are " + known);
}

}  // namespace backplane::python
