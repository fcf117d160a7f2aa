// Attention whose keys and values serve several rows of the batch, as an encoder's serve the beams
// of a search. The queries of those rows become the queries of one row, so the result is a plain
// Attention, and nothing large is copied.
#pragma once

#include "graph/rewrites/editor.hpp"

namespace bp {

/// The keys' batch must be 1 or, when the model runs, broadcast with that of the queries.
class Beams {
 public:
  /// `queries` are [batch, length, heads * size], and `keys` have their batch first.
  Beams(Editor& editor, ValueId queries, ValueId keys, int64_t heads);

  /// For the keys' batch: 3-D, or else [batch, heads, length, size].
  ValueId queries(bool by_token) const;
  /// The same for a mask of the scores. kAbsent stays.
  ValueId mask(ValueId mask) const;
  /// Attention's result as [batch, heads, length, size], for the queries' own batch and length.
  ValueId result(ValueId folded, int64_t size) const;

 private:
  /// The length that `value` has once its batch is the keys'.
  ValueId folded_length(ValueId value, int64_t length_axis) const;

  Editor& editor_;
  Dim key_batch_;
  ValueId key_batch_list_;
  ValueId queries_;
  int64_t heads_;
};

}  // namespace bp
