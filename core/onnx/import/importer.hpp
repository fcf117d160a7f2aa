// From a parsed file to a Model.
#pragma once

#include "graph/model.hpp"
#include "onnx/parse/messages.hpp"

namespace bp::onnx {

/// `opset`, unless it is 0, replaces the file's version of ONNX's own domain. Throws one
/// BP_UNSUPPORTED that names everything that a Model cannot express.
Model import_model(ModelProto file, int64_t opset);

}  // namespace bp::onnx
