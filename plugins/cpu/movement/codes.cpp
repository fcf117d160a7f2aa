#include "movement/codes.hpp"

#include <variant>

#include "families.hpp"

namespace backplane::cpu {
namespace {

/// Nodes 0 and 2 are the quantisers.
class OnCodes {
 public:
  using Plan = std::variant<StridedCopy, MappedCopy>;

  explicit OnCodes(bp::Call& call) : OnCodes(call, match_coded_move(Matcher(call), 1).value()) {}

  Plan specialize(bp::Call& call) const {
    const bp::Node node = call.node(1);
    if (node.op() == "Pad") return pad_copy(node, 1);
    if (node.op() == "Resize") return nearest_copy(node, 1);
    return StridedCopy(bp::strided_source(node), 1);
  }

  void run(bp::Call& call, const Plan& plan) const {
    const Machine& machine = machine_of(call);
    const void* x = call.input(0).data();
    const bp::Value y = call.node(2).output(0);
    if (const auto* mapped = std::get_if<MappedCopy>(&plan)) {
      mapped->run(machine, x, y.data(), &zero_);
    } else {
      std::get<StridedCopy>(plan).run(machine, x, y.data());
    }
    table_.apply_in_parallel(machine, y.data(), y.data(), y.size());
  }

 private:
  OnCodes(const bp::Call& call, const CodedMove& move)
      : table_(CodeTable::between(call, move.inputs[0], move.outputs[0])),
        zero_(move.inputs[0].zero_point ? *call.constant<uint8_t>(move.inputs[0].zero_point) : 0) {}

  CodeTable table_;
  uint8_t zero_;
};

bool only_moves(const Matcher& matcher, int32_t index) {
  const bp::Node node = matcher.node(index);
  if (matcher.is(index, "Pad")) return !node.input(2) || matcher.scalar(node.input(2)) == 0;
  if (matcher.is(index, "Resize")) return node.get_string("mode") == "nearest";
  return matcher.is(index, "Transpose") || matcher.is(index, "Slice") ||
         matcher.is(index, "Expand") || matcher.is(index, "Tile");
}

}  // namespace

std::optional<CodedMove> match_coded_move(const Matcher& matcher, int32_t index, size_t count) {
  const bp::Node node = matcher.node(index);
  CodedMove move{{index}, {}, {}};
  for (size_t i = 0; i < node.num_inputs(); ++i) {
    if (i >= count) {
      if (node.input(i) && !is_fixed(node.input(i))) return {};
      continue;
    }
    const auto x = take_dequantize(matcher, node.input(i), move.nodes);
    if (!x) return {};
    move.inputs.push_back(*x);
  }
  for (size_t i = 0; i < node.num_outputs(); ++i) {
    Chain chain{{}, node.output(i)};
    const auto y = take_quantize(matcher, chain);
    if (!y || chain.nodes.size() != 1) return {};
    move.nodes.push_back(chain.nodes[0]);
    move.outputs.push_back(*y);
  }
  return move;
}

void group_quantized_moves(Matcher& matcher) {
  for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
    group_coded_parts(matcher, node);
    if (!only_moves(matcher, node)) continue;
    if (const auto move = match_coded_move(matcher, node)) matcher.propose<OnCodes>(move->nodes);
  }
}

}  // namespace backplane::cpu
