// Reading all of a model's file but its weights.
#pragma once

#include "io/snapshot.hpp"

namespace bp::onnx {

/// The file's bytes, with zeros that take no memory in place of the elements of large tensors, and
/// of whatever follows damage in a message. The parser looks at neither.
Bytes read_outline(const Snapshot& file);

}  // namespace bp::onnx
