// A classifier reads one token of its last layer, and a decoder may read only its last position.
#include <map>

#include "graph/op_table.hpp"
#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

constexpr size_t kMaxNodes = 32;

/// Moves a Gather of one index along `axis_`, which counts from the back and is never the last.
class Picker {
 public:
  Picker(Editor& editor, int64_t axis, int64_t index, Dim rows)
      : editor_(editor), axis_(axis), index_(index), rows_(std::move(rows)) {}

  /// The row of `value`, with its axis kept; kAbsent if picking early saves no matrix product.
  ValueId pick(ValueId value) {
    const std::vector<const Node*> region = find_region(value);
    bool saves = false;
    for (const Node* node : region) saves = saves || node->def->is(kHeavy);
    if (!saves) return kAbsent;
    for (auto node = region.rbegin(); node != region.rend(); ++node) {
      ValueIds inputs = (*node)->inputs;
      for (size_t i = 0; i < row_inputs(**node); ++i) inputs[i] = row_of(inputs[i]);
      const ValueId output = (*node)->outputs[0];
      picked_[output] = editor_.copy(**node, inputs)[0];
      editor_.hand_over(output, picked_[output]);
    }
    return picked_[value];
  }

 private:
  Dim extent(ValueId value) const {
    return editor_.rank(value) < -axis_ ? Dim(1) : editor_.dims(value).end()[axis_];
  }

  /// How many leading inputs hold rows, if each row of the output depends on that row alone; else
  /// 0.
  size_t row_inputs(const Node& node) const {
    if (node.def == nullptr || node.outputs.size() != 1 ||
        editor_.graph()[node.outputs[0]].constant)
      return 0;
    size_t count = 0;
    if ((node.def->is(kElementwise) && !node.def->is(kRandom)) ||
        (is_one_of(node.op, {"LayerNormalization", "LogSoftmax", "RMSNormalization", "Softmax"}) &&
         from_front(node.get_int("axis"), editor_.rank(node.inputs[0])) ==
             editor_.rank(node.inputs[0]) - 1)) {
      count = node.inputs.size();
    } else if (node.op == "MatMulNBits" ||
               (node.op == "MatMul" && editor_.rank(node.inputs[1]) == 2)) {
      count = 1;
    }
    for (size_t i = 0; i < count; ++i) {
      const ValueId input = node.inputs[i];
      if (input == kAbsent || editor_.rank(input) < 0) return 0;
      if (extent(input) != 1 && extent(input) != rows_) return 0;
    }
    return count;
  }

  /// The nodes whose other rows nobody reads, latest first.
  std::vector<const Node*> find_region(ValueId value) const {
    std::vector<const Node*> region;
    std::map<std::pair<int32_t, ValueId>, int32_t> reads = {{{editor_.position(value), value}, 1}};
    while (!reads.empty() && region.size() < kMaxNodes) {
      const auto latest = reads.extract(std::prev(reads.end()));
      const ValueId output = latest.key().second;
      const Node* node = editor_.producer(output);
      if (node == nullptr || latest.mapped() < editor_.readers(output)) continue;
      const size_t count = row_inputs(*node);
      if (count > 0) region.push_back(node);
      for (const ValueId input : std::span(node->inputs).first(count)) {
        if (extent(input) != 1) ++reads[{editor_.position(input), input}];
      }
    }
    return region;
  }

  ValueId row_of(ValueId value) {
    if (picked_.contains(value)) return picked_[value];
    if (extent(value) == 1) return value;
    return editor_.op("Gather", {value, editor_.list({index_})}, {{"axis", axis_}});
  }

  Editor& editor_;
  int64_t axis_;
  int64_t index_;
  Dim rows_;
  std::map<ValueId, ValueId> picked_;
};

}  // namespace

bool pick_rows_early(Editor& editor, const Node& node) {
  if (node.op != "Gather" || editor.rank(node.inputs[1]) != 0) return false;
  const auto index = editor.numbers(node.inputs[1]);
  const Dims dims = editor.dims(node.inputs[0]);
  const int64_t axis = from_front(node.get_int("axis"), std::ssize(dims)) - std::ssize(dims);
  if (!index || dims.empty() || axis > -2 || dims.end()[axis] == 1) return false;
  const ValueId row = Picker(editor, axis, index->front(), dims.end()[axis]).pick(node.inputs[0]);
  if (row == kAbsent) return false;
  const ValueId result = editor.op("Squeeze", {row, editor.list({axis})});
  return editor.replace(result, result);
}

}  // namespace bp
