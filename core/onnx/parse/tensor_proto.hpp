// ONNX's TensorProto and SparseTensorProto.
#pragma once

#include "graph/constant.hpp"
#include "onnx/parse/source.hpp"

namespace bp::onnx {

constexpr int64_t kStringType = 8;

struct TensorProto {
  std::string_view name;
  int64_t type = 0;               ///< ONNX's number.
  ConstantPtr data;               ///< Null if `type` is not a dtype of ours.
  std::string_view strings = {};  ///< The whole message, if it holds strings.
};

/// `message` is a part of the source's text.
TensorProto parse_tensor(std::string_view message, const Source& source);
/// The constant is dense.
TensorProto parse_sparse_tensor(std::string_view message, const Source& source);
/// Visits the elements of a tensor of strings, and gives the shape that it claims.
Shape each_string(const TensorProto& tensor, const std::function<void(std::string_view)>& visit);

/// The start of a TensorProto, which the elements' bytes complete.
std::string tensor_proto_header(DType dtype, std::span<const int64_t> shape);

/// For a number that is not a dtype of ours: "string", "complex64", "type 99".
std::string foreign_type_name(int64_t type);

}  // namespace bp::onnx
