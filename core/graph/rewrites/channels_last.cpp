// Each node that goes channels-last is followed by a Transpose back. A later node that can work on
// what that Transpose reads does so, and is followed by one in turn, so that only the last are
// read.
#include <algorithm>

#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"
#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

/// 0, 2, 3, ..., 1
Shape to_last(int64_t rank) {
  Shape perm = axis_range(1, rank + 1);
  perm.front() = 0;
  perm.back() = 1;
  return perm;
}

/// Where an axis lies once the channels are last.
int64_t moved(int64_t axis, int64_t rank) { return inverse(to_last(rank))[from_front(axis, rank)]; }

class Pusher {
 public:
  Pusher(Editor& editor, const Node& node, std::unordered_map<ValueId, ValueId>& twins)
      : editor_(editor), node_(node), twins_(twins) {}

  bool convert() {
    rank_ = editor_.rank(node_.inputs[0]);
    const bool has_indices = node_.output(1) != kAbsent;
    if (!node_.def->is(kSpatial) || node_.channels_last || rank_ < 3 || has_indices) return false;
    Node last = node_;
    last.channels_last = true;
    last.inputs[0] = twin(node_.inputs[0]);
    return finish(editor_.copy(last, last.inputs));
  }

  bool push() {
    if (node_.op == "Transpose") return merge_transposes();
    const auto source = std::ranges::find_if(node_.inputs, [&](ValueId v) { return has_twin(v); });
    if (source == node_.inputs.end() || editor_.graph()[node_.outputs[0]].facts.evaluated()) {
      return false;
    }
    rank_ = editor_.rank(*source);
    const std::string& op = node_.op;
    if (op == "Concat") return push_all({{"axis", moved(node_.get_int("axis"), rank_)}});
    if (is_one_of(op, {"QuantizeLinear", "DequantizeLinear"})) return push_quantiser();
    if (op == "Clip" || op == "DynamicQuantizeLinear") return push_first(node_.inputs);
    if (node_.def->is(kElementwise)) return push_all();
    if (!has_twin(node_.inputs[0])) return false;
    if (op == "Split") return push_axis();
    if (op == "Softmax") return from_front(node_.get_int("axis"), rank_) == 1 && push_axis();
    if (op == "Resize") return push_resize();
    if (op == "Pad") return push_axes(3, rank_);
    if (op == "Slice" && editor_.rank(node_.inputs[1]) == 1) {
      return push_axes(3, editor_.dims(node_.inputs[1])[0].value());
    }
    return op.starts_with("Reduce") && push_reduction();
  }

 private:
  /// Whether it costs nothing to have the value with its channels last. Files have such Transposes
  /// too. At rank 3 they are as likely to be between tokens and features, and are left alone.
  bool has_twin(ValueId value) const {
    if (twins_.contains(value)) return true;
    if (value == kAbsent || editor_.rank(value) < 4 || editor_.graph()[value].constant)
      return false;
    const auto joined = join_transposes(editor_, value, to_last(editor_.rank(value)));
    return joined && joined->perm.size() < 2;
  }

  /// One Transpose, though views lie between it and an earlier one.
  ValueId transpose(ValueId value, const Shape& perm) {
    constexpr size_t kMostAxes = 6;
    const auto joined = join_transposes(editor_, value, perm);
    const bool gains = joined && is_view(editor_.producer(value)) && joined->perm.size() > 1 &&
                       joined->perm.size() <= kMostAxes && !Layout(editor_.dims(value)).is(perm);
    ValueId result = gains ? editor_.reshape(joined->source, joined->extents) : kAbsent;
    if (result != kAbsent) {
      const ValueId moved = editor_.op("Transpose", {result}, {{"perm", joined->perm}});
      result = editor_.reshape(moved, permuted(editor_.dims(value), perm));
    }
    return result != kAbsent ? result : editor_.transpose(value, perm);
  }

  bool merge_transposes() {
    const ValueId x = node_.inputs[0];
    if (editor_.rank(x) < 0 || !is_view(editor_.producer(x)) ||
        !join_transposes(editor_, x, permutation(editor_, node_))) {
      return absorb_transpose(editor_, node_);
    }
    const ValueId result = transpose(x, permutation(editor_, node_));
    const ValueId worker = behind_views(editor_, result);
    return editor_.replace(result, editor_.producer(worker, "Transpose") ? worker : kAbsent);
  }

  /// The value with its channels last, broadcasting as it did.
  ValueId twin(ValueId value) {
    if (twins_.contains(value) && editor_.rank(value) == rank_) return twins_[value];
    if (editor_.rank(value) == 0) return value;
    if (const int64_t missing = rank_ - editor_.rank(value); missing > 0) {
      if (editor_.dims(value) == Dims(editor_.rank(value), 1)) return value;
      value = editor_.unsqueeze(value, axis_range(0, missing));
    }
    const Node* dequantizer = editor_.producer(value, "DequantizeLinear");
    if (dequantizer == nullptr || editor_.graph()[value].constant || !has_one_scale(*dequantizer)) {
      return transpose(value, to_last(rank_));
    }
    // The codes are transposed instead, so that the dequantiser stays next to its reader.
    ValueIds inputs = dequantizer->inputs;
    inputs[0] = editor_.transpose(inputs[0], to_last(rank_));
    const ValueId result = editor_.copy(*dequantizer, inputs)[0];
    editor_.hand_over(value, result);
    return result;
  }

  bool has_one_scale(const Node& quantiser) const {
    const ValueId scale = quantiser.inputs[1];
    return quantiser.get_int("block_size") == 0 &&
           (editor_.rank(scale) == 0 || editor_.dims(scale) == Dims{1});
  }

  bool finish(const ValueIds& outputs) {
    ValueIds results = outputs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] == kAbsent || editor_.rank(outputs[i]) != rank_) continue;
      const Shape back = inverse(to_last(rank_));
      // Later facts use the old symbols, and inference may have made new ones.
      if (editor_.rank(node_.outputs[i]) == rank_) {
        editor_.graph()[outputs[i]].facts.shape =
            permuted(editor_.dims(node_.outputs[i]), to_last(rank_));
      }
      results[i] = editor_.transpose(outputs[i], back);
      twins_[results[i]] = outputs[i];
    }
    return editor_.replace(results, outputs[0]);
  }

  bool push_all(Settings changes = {}) {
    ValueIds inputs = node_.inputs;
    const auto fits = [&](ValueId v) {
      return v == kAbsent || (editor_.rank(v) >= 0 && editor_.rank(v) <= rank_);
    };
    if (!std::ranges::all_of(inputs, fits)) return false;
    for (ValueId& input : inputs) input = input == kAbsent ? input : twin(input);
    return finish(editor_.copy(node_, inputs, changes));
  }

  bool push_first(ValueIds inputs, Settings changes = {}) {
    if (!has_twin(inputs[0])) return false;
    inputs[0] = twin(inputs[0]);
    return finish(editor_.copy(node_, inputs, changes));
  }

  bool push_axis() {
    return push_first(node_.inputs, {{"axis", moved(node_.get_int("axis"), rank_)}});
  }

  bool push_resize() {
    Shape axes(node_.get_ints("axes").begin(), node_.get_ints("axes").end());
    if (axes.empty()) axes = axis_range(0, rank_);
    for (int64_t& axis : axes) axis = moved(axis, rank_);
    return push_first(node_.inputs, {{"axes", axes}});
  }

  bool push_quantiser() {
    const int scale_rank = editor_.rank(node_.inputs[1]);
    if (node_.get_int("block_size") != 0 || scale_rank < 0 || scale_rank > 1) return false;
    return has_one_scale(node_) ? push_first(node_.inputs) : push_axis();
  }

  /// For a node whose input `index` lists axes, which by default are the first `count`.
  bool push_axes(size_t index, int64_t count) {
    auto axes =
        node_.input(index) == kAbsent ? axis_range(0, count) : editor_.numbers(node_.input(index));
    if (!axes || axes->empty()) return false;
    for (int64_t& axis : *axes) axis = moved(axis, rank_);
    ValueIds inputs = node_.inputs;
    inputs.resize(std::max(inputs.size(), index + 1), kAbsent);
    inputs[index] = editor_.list(*axes);
    if (node_.op == "Slice") inputs[index] = editor_.cast(inputs[index], editor_.dtype(inputs[1]));
    return push_first(inputs);
  }

  bool push_reduction() {
    if (node_.get_int("keepdims", 1) != 0) return push_axes(1, 0);
    auto axes = editor_.numbers(node_.input(1));
    if (!axes || axes->empty()) return false;
    // What remains is in the right order if it lacks the channels, or all that follows them.
    Shape remaining = to_last(rank_);
    for (const int64_t axis : *axes) std::erase(remaining, from_front(axis, rank_));
    return std::ranges::is_sorted(remaining) && push_axes(1, 0);
  }

  Editor& editor_;
  const Node& node_;
  std::unordered_map<ValueId, ValueId>& twins_;  ///< For a Transpose back, what it reads.
  int64_t rank_ = 0;
};

}  // namespace

void to_channels_last(Graph& graph, const std::vector<bool>& wanted,
                      const std::vector<bool>& kept) {
  if (std::ranges::find(wanted, true) == wanted.end()) return;
  std::unordered_map<ValueId, ValueId> twins;
  size_t index = 0;
  Editor::sweep(graph, [&](Editor& editor, const Node& node) {
    const bool is_kept = index < kept.size() && kept[index];
    const bool is_wanted = wanted[index++];
    if (is_kept || node.def == nullptr || node.output(0) == kAbsent) return false;
    Pusher pusher(editor, node, twins);
    return (is_wanted && pusher.convert()) || pusher.push();
  });
  unshare_dequantizers(graph);
}

}  // namespace bp
