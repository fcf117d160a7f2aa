#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

/// Each element that is read adds a Split with this many outputs at most, before they are merged.
constexpr int64_t kMaxPieces = 64;

/// The outputs of the Split that does what a SplitToSequence does; empty if their count may vary.
ValueIds split_pieces(Editor& editor, const Node& split) {
  const ValueId input = split.inputs[0];
  if (editor.rank(input) < 1) return {};
  const int64_t axis = from_front(split.get_int("axis"), editor.rank(input));
  ValueId sizes = split.input(1);
  if (sizes == kAbsent || editor.rank(sizes) == 0) {
    const auto given = sizes == kAbsent ? Shape{1} : editor.numbers(sizes);
    const int64_t whole = editor.dims(input)[axis].value();
    if (!given || given->front() < 1 || whole / given->front() > kMaxPieces) return {};
    Shape pieces;
    for (int64_t left = whole; left > 0; left -= pieces.back()) {
      pieces.push_back(std::min(left, given->front()));
    }
    sizes = editor.list(pieces);
  }
  const int64_t count = editor.rank(sizes) == 1 ? editor.dims(sizes)[0].value() : -1;
  if (count < 1 || count > kMaxPieces) return {};
  return editor.ops(count, "Split", {input, editor.cast(sizes, DType::i64)}, {{"axis", axis}});
}

}  // namespace

bool bypass_sequence(Editor& editor, const Node& node) {
  const auto position = node.op == "SequenceAt" ? editor.numbers(node.inputs[1]) : std::nullopt;
  const Node* source = editor.producer(node.input(0));
  if (!position || position->size() != 1 || source == nullptr) return false;

  const bool is_split = source->op == "SplitToSequence";
  if (!is_split && source->op != "SequenceConstruct") return false;
  const ValueIds pieces = is_split ? split_pieces(editor, *source) : ValueIds();
  const ValueIds& elements = is_split ? pieces : source->inputs;
  const int64_t index = from_front(position->front(), std::ssize(elements));
  if (index < 0 || index >= std::ssize(elements)) return false;

  ValueId element = elements[index];
  if (is_split && source->input(1) == kAbsent && source->get_int("keepdims", 1) == 0) {
    element = editor.op("Squeeze", {element, editor.list({source->get_int("axis")})});
  }
  // The old facts are only those that all the elements share.
  editor.graph()[node.outputs[0]].facts = editor.graph()[element].facts;
  editor.insert({});
  return editor.replace(element, is_split ? elements[index] : kAbsent);
}

}  // namespace bp
