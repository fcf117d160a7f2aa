// The rules that `normalize` applies, each in the file of its name. See Editor::Rule.
#pragma once

#include "graph/rewrites/layout.hpp"

namespace bp {

/// Stores evaluated constants, and reads symbolic shapes from the earliest values that have them,
/// so that shape arithmetic is shared and keeps no inner value of a pattern alive.
bool settle_shapes(Editor& editor, const Node& node);
/// Removes what only passes its input on, and turns CastLike into Cast.
bool drop_no_ops(Editor& editor, const Node& node);
/// Replaces an If on a known condition with its branch.
bool inline_branch(Editor& editor, const Node& node);
/// Replaces an element of a sequence that was just put together or split with a tensor.
bool bypass_sequence(Editor& editor, const Node& node);
/// Drops an Expand that a broadcast repeats, or moves it after cheap work.
bool delay_expand(Editor& editor, const Node& node);
/// Replaces an Einsum that is a batch of matrix products with MatMul and transposes.
bool spell_out_einsum(Editor& editor, const Node& node);
/// Cancels and merges transposes, and has Gemm transpose a weight.
bool absorb_transpose(Editor& editor, const Node& node);
/// Folds zero padding before a Conv, and a batch norm or a per-channel constant after it.
bool fold_into_conv(Editor& editor, const Node& node);
/// Picks a row before the row-by-row work that led to it, so that unread rows are not computed.
bool pick_rows_early(Editor& editor, const Node& node);
/// Reshapes the codes, in place of dequantising, reshaping and quantising them again.
bool keep_codes(Editor& editor, const Node& node);
/// Has GatherBlockQuantized read the weights of MatMulNBits without a Reshape.
bool share_table(Editor& editor, const Node& node);

bool raise_group_norm(Editor& editor, const Node& node);
bool raise_hard_swish(Editor& editor, const Node& node);
// These set `miss` to the reason if the node ends something that is nearly their pattern.
bool raise_attention(Editor& editor, const Node& node, std::string& miss);
bool raise_gelu(Editor& editor, const Node& node, std::string& miss);
/// LayerNormalization and RMSNormalization.
bool raise_norm(Editor& editor, const Node& node, std::string& miss);
bool raise_rotary(Editor& editor, const Node& node, std::string& miss);

/// Gives each reader of a dequantised activation a DequantizeLinear of its own, since a node can
/// join only one group. It follows the last sweep, because a sweep merges them again.
void unshare_dequantizers(Graph& graph);

}  // namespace bp
