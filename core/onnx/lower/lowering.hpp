// From a node as the file has it to nodes of the op table, in the form of BP_OPSET.
#pragma once

#include "onnx/lower/draft.hpp"

namespace bp::onnx {

struct GraphProto;

/// Adds the nodes, and returns a value for each output that it can give. It may take `node` apart.
using Lowering = ValueIds (*)(Lowerer& b, Node& node);

/// For a node that is in today's form.
inline ValueIds keep(Lowerer& b, Node& node) { return b.add(std::move(node)); }

/// For a node of ONNX's own domain in a file of the given opset.
ValueIds lift(Lowerer& b, Node& node, int64_t opset);

/// Changes a node that an exporter wrote against the standard into what it meant.
void mend_quirks(Lowerer& b, Node& node);
/// Two experimental ops that ONNX dropped, and that files converted from Core ML still have.
ValueIds lower_affine(Lowerer& b, Node& node);
ValueIds lower_image_scaler(Lowerer& b, Node& node);

/// Keeps the shapes that a loop's body declares for its outputs, in the attribute `body_shapes`.
void note_body_shapes(const GraphProto& body, Node& loop);
/// These three become Loop.
ValueIds lower_scan(Lowerer& b, Node& node);
ValueIds lower_batched_scan(Lowerer& b, Node& node);  ///< Scan of opset 8.
ValueIds lower_sequence_map(Lowerer& b, Node& node);

/// An op of the domain com.microsoft, by its plain name, and how to lower it.
struct Contrib {
  std::string_view op;
  Lowering lower;
  /// What `lower` takes into account. ONNX Runtime adds inputs and attributes to its ops without
  /// changing their version, so a node with any other is refused.
  size_t inputs;
  /// Separated by spaces. With "=" and a number, it may only have that value.
  std::string_view attributes = {};
};

/// The attributes of convolutions and pools, to start a list with.
#define BP_WINDOW_ATTRIBUTES "auto_pad dilations kernel_shape pads strides "

/// Null unless the op is one of these.
const Contrib* find_contrib(std::string_view op);
/// Throws one BP_UNSUPPORTED that names all that the node has and the lowering does not know.
ValueIds lower_contrib(const Contrib& contrib, Lowerer& b, Node& node);

std::span<const Contrib> contrib_attention();
std::span<const Contrib> contrib_fused();
std::span<const Contrib> contrib_quantized();

/// ONNX Runtime puts this one in ONNX's own domain.
ValueIds lower_simplified_layer_norm(Lowerer& b, Node& node);
/// Scaled integer MatMul: `x` and `w` are each a tensor, its scale and its zero point.
ValueId integer_matmul(Lowerer& b, const ValueIds& x, const ValueIds& w);

}  // namespace bp::onnx
