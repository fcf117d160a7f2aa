#include "attributes.hpp"

#include "dlpack.hpp"

namespace backplane::python {

Attribute to_attribute(const std::string& key, nb::handle value, const bp_runtime* runtime) {
  constexpr const char* kExpected = "a number, a str, a list of either, or a tensor";
  const Name name("attributes", key);
  if (PyUnicode_Check(value.ptr())) return {key, to_text(value, name)};
  const bool plain = PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr());
  if (!plain && has_attribute(value, "__dlpack__")) return {key, to_tensor(value, name, runtime)};
  nb::list items;
  if (PySequence_Check(value.ptr()) != 0) {
    items = to_list(value, name, kExpected);
  } else {
    items.append(value);
  }
  const auto all = [&](auto test) {
    for (const nb::handle item : items) {
      if (test(item.ptr()) == 0) return false;
    }
    return true;
  };
  const auto each = [&](auto convert) {
    std::vector<decltype(convert(value))> converted;
    for (const nb::handle item : items) converted.push_back(convert(item));
    return Attribute(key, converted);
  };
  if (all(PyIndex_Check)) return each([&](nb::handle item) { return to_int(item, name); });
  if (all([](PyObject* item) { return PyUnicode_Check(item); })) {
    return each([&](nb::handle item) { return to_text(item, name); });
  }
  return each([&](nb::handle item) {
    const double number = shielded(PyFloat_AsDouble, item.ptr());
    if (PyErr_Occurred() == nullptr) return static_cast<float>(number);
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
    name.wrong_type(item, kExpected);
  });
}

}  // namespace backplane::python
