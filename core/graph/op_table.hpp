// Every op that the core knows: ONNX's in the form of BP_OPSET, and a few that ONNX lacks.
#pragma once

#include <span>
#include <string_view>

#include "graph/graph.hpp"

namespace bp {

class Inference;

/// One input or output of an op.
struct Operand {
  std::string name;
  /// An index into OpDef::variables; -1 if the dtype is fixed, or only shape inputs have it.
  int variable = -1;
  bp_dtypes dtypes = 0;  ///< What the op allows.
  bool optional = false;
  bool variadic = false;  ///< The last one, repeated.
  /// Its elements decide an output's shape, so it is known when scheduling and read on the host.
  bool shape_input = false;
  /// Only its dtype or shape matters: Shape's input, or CastLike's second.
  bool metadata_only = false;
};

enum OpFlag : uint32_t {
  kView = 1U << 0U,         ///< Output 0 is input 0 with another shape, and needs no kernel.
  kElementwise = 1U << 1U,  ///< Broadcasts its inputs, and takes each position alone.
  kMovement = 1U << 2U,     ///< Only copies elements.
  kHeavy = 1U << 3U,        ///< Made of matrix products or convolutions.
  kDataShaped = 1U << 4U,   ///< Only the kernel can tell its outputs' shapes.
  kRandom = 1U << 5U,       ///< Never folded or merged.
  kControl = 1U << 6U,      ///< The core runs it: If, Loop, and the ops on sequences and optionals.
  kSpatial = 1U << 7U,      ///< Has a channels-last form.
};

struct AttributeDef {
  /// A flag is an integer that `complete` makes 0 or 1.
  enum class Kind { kFlag, kInt, kInts, kFloat, kFloats, kString, kStrings, kTensor };

  std::string name;
  Kind kind = Kind::kInt;
  bool required = false;
  std::optional<Attribute> fallback;  ///< The default.
  std::vector<std::string> choices;   ///< What a string may be; empty for anything.
};

struct OpDef {
  std::string name;
  uint32_t flags = 0;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  /// What T, U, V... allow. They are ONNX's type constraints in order of first use, inputs before
  /// outputs, less those with one dtype and those that only shape inputs use.
  std::vector<bp_dtypes> variables;
  std::vector<AttributeDef> attributes;
  void (*infer)(Inference&) = nullptr;

  bool is(uint32_t any_of) const { return (flags & any_of) != 0; }
  /// Past the end, the last one.
  const Operand& input(size_t i) const { return inputs[std::min(i, inputs.size() - 1)]; }
  const Operand& output(size_t i) const { return outputs[std::min(i, outputs.size() - 1)]; }
};

/// Sorted by name. graph/ops has its rows.
std::span<const OpDef> op_table();
/// Null for an op that the table lacks.
const OpDef* find_op(std::string_view name);

/// "node 'name' (Op)", to start a message with.
std::string node_label(const Node& node);

/// Sets `def` from `op`, fills in attribute defaults, and throws if the operands or attributes do
/// not fit the op. Leaves a custom op as it is.
void complete(Node& node);

}  // namespace bp
