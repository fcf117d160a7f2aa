// Python's values as the C++ API takes them.
#pragma once

#include <nanobind/nanobind.h>

#include <backplane/backplane.hpp>

namespace backplane::python {

namespace nb = nanobind;

/// Calls `body` without the GIL.
template <class Body>
auto unlocked(const Body& body) {
  const nb::gil_scoped_release release;
  return body();
}

/// Text from the library, which may hold a model's names in any encoding.
nb::str to_str(const std::string& text);
/// A str, with the bytes that `to_str` could not decode restored.
std::string to_text(nb::handle text);
/// A str, bytes or os.PathLike.
std::string to_path(nb::handle path);
/// None or a mapping. True and False become "on" and "off".
Options to_options(nb::handle options);
DType to_dtype(const std::string& name);
Format to_format(const std::string& name);
nb::tuple to_tuple(const Shape& shape);

/// A Tensor as it is, or any object with __dlpack__ without a copy. `runtime` may be null for host
/// memory. None gives no tensor.
Tensor to_tensor(nb::handle value, const bp_runtime* runtime);

/// The same for a tensor to fill, which must be used as it is and never through a copy.
Tensor to_output(nb::handle value, const bp_runtime* runtime);

/// Adds Tensor, RaggedTensor and from_dlpack.
void bind_tensors(nb::module_& module);

}  // namespace backplane::python
