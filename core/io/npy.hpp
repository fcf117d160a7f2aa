// NumPy's .npy format.
#pragma once

#include "graph/constant.hpp"

namespace bp {

bool is_npy(std::string_view file);
/// The constant is row-major and in this machine's byte order, and may share the file's bytes.
ConstantPtr parse_npy(const Bytes& file);
/// The start of a file, which the elements' bytes complete. Throws for a dtype that NumPy lacks.
std::string npy_header(DType dtype, std::span<const int64_t> shape);

}  // namespace bp
