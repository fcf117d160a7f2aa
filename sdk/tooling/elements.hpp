// The elements of any dtype as doubles, written apart from every plugin's own conversions.
#pragma once

#include <backplane/backplane.hpp>
#include <optional>

#include "output/text.hpp"

namespace backplane {

/// The dtype that is spelled `name`, such as "f32".
std::optional<DType> dtype_named(std::string_view name);
bool is_float(DType dtype);
/// The gap between 1 and the next value; 0 for integers.
double epsilon(DType dtype);
/// The bounds of the finite values.
double lowest(DType dtype);
double highest(DType dtype);

/// The elements of a tensor in host memory.
std::vector<double> elements(const Tensor& tensor);
/// The nearest values that the dtype has, in ONNX's packing. Finite ones stay finite.
std::string pack(DType dtype, const std::vector<double>& values);
/// The same as a tensor in host memory.
Tensor make_tensor(DType dtype, const Shape& shape, const std::vector<double>& values);

/// The number of elements.
size_t element_count(const Shape& shape);
/// "f32[1, 3, 224]"
std::string type_text(const Tensor& tensor);

}  // namespace backplane
