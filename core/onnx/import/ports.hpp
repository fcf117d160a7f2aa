// From the types that a file declares to facts and ports.
#pragma once

#include "graph/model.hpp"
#include "onnx/parse/messages.hpp"

namespace bp::onnx {

/// The symbols of the dimensions that the file names.
using Symbols = std::map<std::string_view, Dim>;

/// Without `symbols`, every dimension that is not a number gets a symbol of its own.
Facts declared_facts(const TypeProto& type, Symbols* symbols = nullptr);
Port declared_port(const ValueInfo& info);
/// What a model's input or output is, such as "a sequence", if it is not a tensor that we can hold.
std::string foreign_kind(const TypeProto& type);

}  // namespace bp::onnx
