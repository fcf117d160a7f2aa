// The functions that a model defines for itself.
#pragma once

#include <array>

#include "onnx/parse/messages.hpp"

namespace bp::onnx {

class Functions {
 public:
  /// Throws if a function calls itself, or if inlining the calls would go over the limits.
  explicit Functions(const ModelProto& model);
  /// Null unless the node calls one.
  const FunctionProto* find(const NodeProto& node) const;

 private:
  size_t inlined_size(const GraphProto& graph, size_t depth);

  std::map<std::array<std::string_view, 3>, const FunctionProto*> by_name_;
  std::map<const FunctionProto*, size_t> sizes_;
};

}  // namespace bp::onnx
