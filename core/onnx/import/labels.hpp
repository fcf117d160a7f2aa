// Class labels on their way to a model's outputs. A tensor holds neither strings nor maps, so a
// string is an i64 position in a list of labels, and ZipMap's maps are the rows of a matrix.
#pragma once

#include "onnx/lower/draft.hpp"
#include "onnx/parse/messages.hpp"

namespace bp::onnx {

/// Knows which values of the main graph stand for strings or maps. A body can have none.
class LabelledValues {
 public:
  explicit LabelledValues(Quota& quota) : quota_(quota) {}

  /// Null for a plain tensor.
  LabelsPtr of(ValueId value) const;
  void set(ValueId value, LabelsPtr labels);

  /// Adds the constant that stands for a tensor of strings. Nothing for any other tensor.
  std::optional<ValueId> add_constant(Graph& graph, const std::string& name,
                                      const TensorProto& tensor);
  /// Before a node is lowered: the labels that its output 0 will have. It may change the node, and
  /// throws BP_UNSUPPORTED if that would need the strings themselves.
  LabelsPtr follow(Lowerer& b, Node& node);

 private:
  LabelsPtr concatenate(Lowerer& b, Node& node);

  Quota& quota_;
  std::unordered_map<ValueId, LabelsPtr> labels_;
};

/// The labels that a node's own attributes give its output 0, if any.
LabelsPtr own_labels(const Node& node);
/// The port of an output, as the tensor that stands for what the file declares.
Port labelled_port(const ValueInfo& info, LabelsPtr labels);

}  // namespace bp::onnx
