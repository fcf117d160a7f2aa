#include "graph/rewrites/beams.hpp"

namespace bp {
namespace {

const Shape kSwapHeads = {0, 2, 1, 3};

}  // namespace

Beams::Beams(Editor& editor, ValueId queries, ValueId keys, int64_t heads)
    : editor_(editor),
      key_batch_(editor.dims(keys)[0]),
      key_batch_list_(editor.extent(keys, 0)),
      queries_(queries),
      heads_(heads) {
  if (key_batch_ == 1) return;
  // It may be the queries' batch that turns out to be 1.
  queries_ =
      editor.op("Expand", {queries, editor.concatenate({key_batch_list_, editor.list({1, 1})})});
}

ValueId Beams::folded_length(ValueId value, int64_t length_axis) const {
  const ValueId all =
      editor_.op("Mul", {editor_.extent(value, 0), editor_.extent(value, length_axis)});
  if (key_batch_ == 1) return all;
  return editor_.op("Div", {all, editor_.op("Max", {key_batch_list_, editor_.list({1})})});
}

ValueId Beams::queries(bool by_token) const {
  const int64_t width = editor_.dims(queries_)[2].value();
  const ValueId rest = editor_.list(by_token ? Shape{width} : Shape{heads_, width / heads_});
  const ValueId folded =
      editor_.reshape_to(queries_, {key_batch_list_, folded_length(queries_, 1), rest});
  return by_token ? folded : editor_.transpose(folded, kSwapHeads);
}

ValueId Beams::mask(ValueId mask) const {
  if (mask == kAbsent) return mask;
  Dims dims = editor_.dims(mask);
  dims.insert(dims.begin(), 4 - dims.size(), 1);
  if (dims[2] == 1 && (dims[0] == 1 || dims[0] == key_batch_)) return mask;
  const ValueId one = editor_.list({1});
  const ValueId rows =
      editor_.concatenate({editor_.extent(queries_, 0), one, editor_.extent(queries_, 1), one});
  const ValueId wide = editor_.op("Expand", {mask, rows});
  const ValueId length = folded_length(wide, 2);
  const ValueId keys = editor_.extent(wide, 3);
  if (dims[1] == 1) return editor_.reshape_to(wide, {key_batch_list_, one, length, keys});
  const ValueId folded =
      editor_.reshape_to(editor_.transpose(wide, kSwapHeads),
                         {key_batch_list_, length, editor_.extent(wide, 1), keys});
  return editor_.transpose(folded, kSwapHeads);
}

ValueId Beams::result(ValueId folded, int64_t size) const {
  if (editor_.rank(folded) == 4) folded = editor_.transpose(folded, kSwapHeads);
  const ValueId apart = editor_.reshape_to(
      folded,
      {editor_.extent(queries_, 0), editor_.extent(queries_, 1), editor_.list({heads_, size})});
  return editor_.transpose(apart, kSwapHeads);
}

}  // namespace bp
