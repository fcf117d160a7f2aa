#include "onnx/import/labels.hpp"

#include <algorithm>

#include "onnx/import/ports.hpp"

namespace bp::onnx {
namespace {

std::vector<std::string> strings(const Node& node, std::string_view attribute) {
  const auto found = node.attributes.find(attribute);
  if (found == node.attributes.end()) return {};
  const auto* list = std::get_if<std::vector<std::string>>(&found->second);
  return list == nullptr ? std::vector<std::string>() : *list;
}

/// Whether its output has elements of its input 0, whatever they mean.
bool only_moves(std::string_view op) {
  return is_one_of(op, {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose",
                        "Slice", "Gather", "GatherElements", "ai.onnx.ml::ArrayFeatureExtractor"});
}

}  // namespace

LabelsPtr own_labels(const Node& node) {
  if (!node.op.starts_with("ai.onnx.ml::") || node.output(0) == kAbsent) return nullptr;
  Labels labels;
  if (is_one_of(node.op, {"ai.onnx.ml::LabelEncoder", "ai.onnx.ml::CategoryMapper"})) {
    for (const char* name : {"values_strings", "classes_strings", "cats_strings"}) {
      if (labels.strings.empty()) labels.strings = strings(node, name);
    }
    if (labels.strings.empty()) return nullptr;
    labels.strings.emplace_back(node.get_string("default_string", "_Unused"));
  } else {
    labels.strings = strings(node, "classlabels_strings");
    labels.of_columns = node.op == "ai.onnx.ml::ZipMap";
    if (labels.strings.empty() && !labels.of_columns) return nullptr;
    const auto ints = node.get_ints("classlabels_int64s");
    if (labels.strings.empty()) labels.ints.assign(ints.begin(), ints.end());
  }
  return std::make_shared<const Labels>(std::move(labels));
}

Port labelled_port(const ValueInfo& info, LabelsPtr labels) {
  Port port = declared_port(info);
  port.dtype = labels->of_columns ? DType::f32 : DType::i64;
  if (labels->of_columns) {
    port.shape = {-1, std::ssize(labels->strings) + std::ssize(labels->ints)};
    port.dim_names = {"", ""};
  }
  port.labels = std::move(labels);
  return port;
}

LabelsPtr LabelledValues::of(ValueId value) const {
  const auto found = labels_.find(value);
  return found == labels_.end() ? nullptr : found->second;
}

void LabelledValues::set(ValueId value, LabelsPtr labels) {
  if (labels && value != kAbsent) labels_[value] = std::move(labels);
}

std::optional<ValueId> LabelledValues::add_constant(Graph& graph, const std::string& name,
                                                    const TensorProto& tensor) {
  if (tensor.strings.empty()) return std::nullopt;
  Labels labels;
  const Shape shape = each_string(tensor, [&](std::string_view text) {
    quota_.add_value(text);
    labels.strings.emplace_back(text);
  });
  if (labels.strings.size() != element_count(shape)) return std::nullopt;
  const Shape positions = axis_range(0, std::ssize(labels.strings));
  const ValueId value = graph.add_constant(name, constant_from_ints(DType::i64, shape, positions));
  set(value, std::make_shared<const Labels>(std::move(labels)));
  return value;
}

LabelsPtr LabelledValues::follow(Lowerer& b, Node& node) {
  const auto labelled = [&](ValueId value) { return labels_.contains(value); };
  const auto count = labels_.empty() ? 0 : std::ranges::count_if(node.inputs, labelled);
  if (count == 0) return own_labels(node);
  LabelsPtr first = of(node.inputs[0]);
  if (first && node.op == "Cast" && node.get_int("to") == kStringType && !first->of_columns) {
    node.op = "Identity";
    node.attributes.clear();
  }
  if (std::ranges::any_of(node.inputs, [&](ValueId v) { return of(v) && of(v)->of_columns; })) {
    if (node.op != "Identity") fail(BP_UNSUPPORTED, "it reads maps");
  }
  if (first && count == 1 && only_moves(node.op)) return first;
  if (node.op == "Concat" && count == std::ssize(node.inputs)) return concatenate(b, node);
  fail(BP_UNSUPPORTED, "it reads strings");
}

/// Lists that differ are joined, and the positions in the later ones moved along.
LabelsPtr LabelledValues::concatenate(Lowerer& b, Node& node) {
  const LabelsPtr first = of(node.inputs[0]);
  Labels joined;
  for (ValueId& input : node.inputs) {
    const LabelsPtr own = of(input);
    for (const std::string& text : own->strings) quota_.add_value(text);
    if (!joined.strings.empty() && own->strings == first->strings) continue;
    if (!joined.strings.empty()) input = b.plus(input, b.index(std::ssize(joined.strings)));
    joined.strings.insert(joined.strings.end(), own->strings.begin(), own->strings.end());
  }
  return std::make_shared<const Labels>(std::move(joined));
}

}  // namespace bp::onnx
