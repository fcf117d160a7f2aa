// MatMul(weights, values), where the weights are the Softmax of MatMul(queries, keys). Each operand
// is seen as the logical axes [batch, heads, length, size], and followed back to where it was made.
#include <algorithm>
#include <array>
#include <cmath>

#include "graph/rewrites/arithmetic.hpp"
#include "graph/rewrites/attention_scores.hpp"
#include "graph/rewrites/beams.hpp"
#include "graph/rewrites/rules.hpp"
#include "output/text.hpp"

namespace bp {
namespace {

const Shape kByHead = {0, 1, 2, 3};
const Shape kByToken = {0, 2, 1, 3};

struct Heads {
  Heads(ValueId start, const Dims& logical) : value(start), extents(logical), layout(logical) {}

  ValueId value;
  Dims extents;
  Layout layout;  ///< How `value` holds the logical axes.
  double scale = 1;
};

/// Steps back over views and transposes, and if asked, over scaling.
void follow(const Editor& editor, Heads& operand, bool through_scaling) {
  for (int step = 0; step < kMaxLookBack; ++step) {
    const Node* node = editor.producer(operand.value);
    const auto part = through_scaling ? scaled(editor, node) : std::nullopt;
    if (part) {
      operand.scale *= part->number;
      operand.value = part->value;
      continue;
    }
    if (node == nullptr) return;
    const bool moved =
        node->op == "Transpose" &&
        operand.layout.transpose(editor.dims(operand.value), inverse(permutation(editor, *node)));
    if (!moved && !is_view(node)) return;
    operand.value = node->inputs[0];
  }
}

/// The operand before each of its heads was repeated for a group of query heads.
std::optional<Heads> ungrouped(const Editor& editor, const Heads& operand) {
  const Node* expand = editor.producer(operand.value, "Expand");
  if (expand == nullptr || !operand.layout.is(kByHead)) return std::nullopt;
  const Dims& all = operand.extents;
  const Dims from = editor.dims(expand->inputs[0]);
  const Dims to = editor.dims(operand.value);
  const bool shared_by_all = to == all && from == Dims{all[0], 1, all[2], all[3]};
  const bool in_groups = to.size() == 5 && to == Dims{all[0], to[1], to[2], all[2], all[3]} &&
                         from == Dims{all[0], to[1], 1, all[2], all[3]} &&
                         to[1] * to[2] == all[1] && to[1].value() > 0;
  if (!shared_by_all && !in_groups) return std::nullopt;
  Heads result(expand->inputs[0], {all[0], from[1], all[2], all[3]});
  result.scale = operand.scale;
  follow(editor, result, false);
  return result;
}

/// The operand before its one row was repeated for the whole batch.
std::optional<Heads> unrepeated(const Editor& editor, const Heads& operand) {
  const Node* expand = editor.producer(operand.value, "Expand");
  if (expand == nullptr || operand.extents[0] == 1) return std::nullopt;
  Dims row = editor.dims(operand.value);
  Shape order = operand.layout.order();
  std::erase(order, 0);
  order.insert(order.begin(), 0);
  if (row.empty() || row[0] != operand.extents[0] || !operand.layout.is(order)) return std::nullopt;
  row[0] = 1;
  if (editor.dims(expand->inputs[0]) != row) return std::nullopt;
  Dims extents = operand.extents;
  extents[0] = 1;
  Heads result(expand->inputs[0], extents);
  result.scale = operand.scale;
  result.layout.transpose(extents, order);
  follow(editor, result, false);
  return result;
}

/// The Concat that appends to a cache, if that is what makes the operand.
const Node* cache_append(const Editor& editor, const Heads& operand) {
  const Node* concat = editor.producer(operand.value, "Concat");
  const bool appends = concat != nullptr && concat->inputs.size() == 2 &&
                       operand.layout.is(kByHead) &&
                       editor.dims(operand.value) == operand.extents &&
                       from_front(concat->get_int("axis"), 4) == 2 &&
                       editor.rank(concat->inputs[0]) == 4 && editor.rank(concat->inputs[1]) == 4;
  return appends ? concat : nullptr;
}

Heads appended(const Editor& editor, const Heads& whole, const Node& concat) {
  Dims extents = whole.extents;
  extents[2] = editor.dims(concat.inputs[1])[2];
  Heads result(concat.inputs[1], extents);
  result.scale = whole.scale;
  follow(editor, result, false);
  return result;
}

/// The operand as Attention takes it: [batch, length, heads * size], or else 4-D.
ValueId arranged(Editor& editor, const Heads& operand, bool by_token) {
  const Shape& wanted = by_token ? kByToken : kByHead;
  const Dims& all = operand.extents;
  ValueId value = operand.value;
  if (!operand.layout.is(wanted)) {
    const Shape order = operand.layout.order();
    value = editor.reshape(value, permuted(all, order));
    if (value == kAbsent) return kAbsent;
    value = editor.transpose(value, permuted(inverse(order), wanted));
  }
  return editor.reshape(value, by_token ? Dims{all[0], all[2], all[1] * all[3]} : all);
}

/// [batch, heads] for queries of [batch * heads, length, size], from a shape that shows them apart.
Dims unfolded(const Editor& editor, const Scores& scores) {
  ValueId value = scores.product->inputs[0];
  const Dims folded = editor.dims(value);
  for (const ScoreStep& step : scores.steps) {
    const Dims& shape = step.shape;
    if (shape.size() == 4 && shape[0] * shape[1] == folded[0]) return {shape[0], shape[1]};
  }
  const int64_t size = folded[2].value();
  for (int step = 0; step < kMaxLookBack && size > 0; ++step) {
    const Dims dims = editor.dims(value);
    int64_t heads = dims.size() == 3 && dims[2].value() % size == 0 ? dims[2].value() / size : 0;
    for (size_t i = 0; i < dims.size() && i < 2; ++i) {
      if (dims.size() == 4) heads = dims[dims[1] == folded[1] ? 2 : 1].value();
      if (heads > 1 && dims[i] * heads == folded[0]) return {dims[i], heads};
    }
    const Node* node = editor.producer(value);
    const auto part = scaled(editor, node);
    if (!part && !is_view(node) && !editor.producer(value, "Transpose")) break;
    value = part ? part->value : node->inputs[0];
  }
  return {folded[0], 1};
}

struct Block {
  Heads queries, keys, values;
  const Node* key_cache = nullptr;
  const Node* value_cache = nullptr;

  bool has_beams() const { return keys.extents[0] != queries.extents[0]; }
};

/// [batch, heads, rows, columns] for a value with these first two; empty if it has others.
Dims logical(const Editor& editor, ValueId value, const Dims& outer) {
  const Dims dims = editor.dims(value);
  const bool fits = dims.size() == 4 ? dims[0] == outer[0] && dims[1] == outer[1]
                                     : dims.size() == 3 && dims[0] == outer[0] * outer[1];
  return fits ? Dims{outer[0], outer[1], dims.end()[-2], dims.back()} : Dims();
}

/// [batch, heads] of the queries, the keys and the values. The last two may be broadcast.
std::array<Dims, 3> outer_extents(const Editor& editor, const Scores& scores, ValueId values) {
  const Dims q = editor.dims(scores.product->inputs[0]);
  const Dims k = editor.dims(scores.product->inputs[1]);
  const Dims v = editor.dims(values);
  if (q.size() == 3 && k[0] == 1 && q[0] != 1 && !scores.reshaped)
    return {Dims{q[0], 1}, Dims{1, 1}, Dims{1, 1}};
  const Dims outer = q.size() == 4 ? Dims{q[0], q[1]} : unfolded(editor, scores);
  if (q.size() == 3 || v.size() != 4 || scores.reshaped) return {outer, outer, outer};
  const Dim batch = q[0] == 1 ? q[0] : k[0];
  const Dim heads = k[1] == 1 ? k[1] : q[1];
  // Two batches that cannot be compared here are checked when Attention is scheduled.
  const bool free = batch != q[0] && !batch.is_constant() && !v[0].is_constant();
  return {outer, Dims{batch, heads}, Dims{free ? v[0] : batch, heads}};
}

/// The operands as the two products read them.
std::optional<Block> match_operands(const Editor& editor, const Scores& scores, const Node& node,
                                    std::string& miss) {
  const std::array ids = {scores.product->inputs[0], scores.product->inputs[1], node.inputs[1]};
  const int rank = editor.rank(ids[0]);
  miss = "its operands do not all have rank 3, or all rank 4";
  if (rank != 3 && rank != 4) return std::nullopt;
  if (editor.rank(ids[1]) != rank || editor.rank(ids[2]) != editor.rank(node.inputs[0])) return {};
  const std::array<Dims, 3> outer = outer_extents(editor, scores, ids[2]);
  const Dims q = logical(editor, ids[0], outer[0]);
  const Dims k = logical(editor, ids[1], outer[1]);
  const Dims v = logical(editor, ids[2], outer[2]);
  miss =
      concat("the batches or heads of its queries ", editor.dims(ids[0]), ", keys ",
             editor.dims(ids[1]), " and values ", editor.dims(ids[2]), " are not known to match");
  if (q.empty() || k.empty() || v.empty()) return std::nullopt;
  // After a view, the last product could pair the weights of one head with the values of another.
  if (scores.reshaped && logical(editor, node.inputs[0], outer[0]).empty()) return std::nullopt;
  miss = "the number or the size of its heads is not fixed";
  if (q[1].value() < 1 || q[3].value() < 1 || v[3].value() < 1 || k[2] != q[3]) return std::nullopt;
  Block block = {{ids[0], q}, {ids[1], {k[0], k[1], k[3], k[2]}}, {ids[2], v}};
  block.keys.layout.transpose(block.keys.extents, {0, 1, 3, 2});
  return block;
}

void follow_all(const Editor& editor, Block& block) {
  follow(editor, block.queries, true);
  follow(editor, block.keys, true);
  follow(editor, block.values, false);
  const auto keys = ungrouped(editor, block.keys);
  const auto values = ungrouped(editor, block.values);
  if (keys && values && keys->extents[1] == values->extents[1]) {
    block.keys = *keys;
    block.values = *values;
  }
  const auto key_row = unrepeated(editor, block.keys);
  const auto value_row = unrepeated(editor, block.values);
  if (key_row && value_row && !block.has_beams()) {
    block.keys = *key_row;
    block.values = *value_row;
  }
  if (block.has_beams()) return;
  const Node* key_cache = cache_append(editor, block.keys);
  const Node* value_cache = cache_append(editor, block.values);
  if (key_cache == nullptr || value_cache == nullptr || key_cache == value_cache) return;
  if (editor.dims(key_cache->inputs[1])[2] != editor.dims(value_cache->inputs[1])[2]) return;
  block.key_cache = key_cache;
  block.value_cache = value_cache;
  block.keys = appended(editor, block.keys, *key_cache);
  block.values = appended(editor, block.values, *value_cache);
}

/// Whether the 3-D form takes fewer transposes. It saves the one that follows the block too.
bool prefers_tokens(const Block& block) {
  const auto saving = [](const Heads& operand) {
    return int{operand.layout.is(kByToken)} - int{operand.layout.is(kByHead)};
  };
  const int large = saving(block.keys) + saving(block.values);
  return block.has_beams() ? large >= 0 : 1 + saving(block.queries) + large > 0;
}

/// Attention's result in the shape that the last product gives; else kAbsent.
ValueId restored(Editor& editor, const Node& node, ValueId result, const Dims& extents) {
  // The Transpose that usually follows cancels this one.
  if (editor.rank(result) == 3) {
    result = editor.reshape(result, permuted(extents, kByToken));
    if (result != kAbsent) result = editor.transpose(result, kByToken);
  }
  if (result == kAbsent || editor.rank(node.outputs[0]) == 4) return result;
  return editor.reshape(result, {extents[0] * extents[1], extents[2], extents[3]});
}

bool replace(Editor& editor, const Node& node, const Block& block, Masks masks, Settings settings) {
  const bool by_token = prefers_tokens(block);
  const size_t count = block.key_cache != nullptr ? 3 : 1;
  Node attention = make_node("Attention", {}, count, node.name + "/Attention");
  attention.inputs = {arranged(editor, block.queries, by_token || block.has_beams()),
                      arranged(editor, block.keys, by_token),
                      arranged(editor, block.values, by_token)};
  if (std::ranges::count(attention.inputs, kAbsent) > 0) return false;
  std::optional<Beams> beams;
  if (block.has_beams()) {
    beams.emplace(editor, attention.inputs[0], attention.inputs[1],
                  block.queries.extents[1].value());
    attention.inputs[0] = beams->queries(by_token);
    masks = {beams->mask(masks.attn_mask), beams->mask(masks.product_mask)};
  }
  const auto past = [](const Node* cache) { return cache == nullptr ? kAbsent : cache->inputs[0]; };
  attention.inputs.insert(attention.inputs.end(),
                          {masks.attn_mask, past(block.key_cache), past(block.value_cache), kAbsent,
                           masks.product_mask});
  while (attention.inputs.back() == kAbsent) attention.inputs.pop_back();
  Dims extents = block.queries.extents;
  extents[3] = block.values.extents[3];
  if (by_token) {
    attention.attributes["q_num_heads"] = Shape{extents[1].value()};
    attention.attributes["kv_num_heads"] = Shape{block.keys.extents[1].value()};
  }
  const ValueIds outputs = editor.copy(attention, attention.inputs, settings);
  const ValueId heads = beams ? beams->result(outputs[0], extents[3].value()) : outputs[0];
  const ValueId result = restored(editor, node, heads, extents);
  if (result == kAbsent) return false;
  if (block.key_cache != nullptr) {
    editor.redirect(block.key_cache->outputs[0], outputs[1]);
    editor.redirect(block.value_cache->outputs[0], outputs[2]);
  }
  return editor.replace(result, outputs[0]);
}

}  // namespace

bool raise_attention(Editor& editor, const Node& node, std::string& miss) {
  if (node.op != "MatMul") return false;
  const auto scores = match_scores(editor, node.inputs[0]);
  if (!scores) {
    miss = scores_obstacle(editor, node.inputs[0]);
    return false;
  }
  const DType dtype = editor.dtype(node.outputs[0]);
  // `scale` is an f32, which would round an f64 block's.
  miss = "its products are in f64, or in two dtypes";
  if (dtype == DType::f64 || editor.dtype(scores->product->outputs[0]) != dtype) return false;
  auto block = match_operands(editor, *scores, node, miss);
  if (!block) return false;

  Dims shape = block->queries.extents;
  if (block->has_beams()) shape[0] = editor.dims(scores->product->outputs[0])[0];
  shape[3] = block->keys.extents[2];
  const auto masks = build_masks(editor, *scores, shape, miss);
  if (!masks) return false;
  follow_all(editor, *block);
  const auto scale = static_cast<float>(scores->scale() * block->queries.scale * block->keys.scale);
  const auto cap = static_cast<float>(scores->cap().value_or(0));
  const auto usable = [](float factor) { return std::isnormal(factor) && factor > 0; };
  miss = "its scale or its cap is not a positive f32";
  if (!usable(scale) || (scores->cap() && !usable(cap))) return false;
  miss = "no value has the extents that its operands would be reshaped to";
  const char* rows = scores->guarded ? "zero_if_nan" : "nan_if_hidden";
  return replace(editor, node, *block, *masks,
                 {{"scale", scale}, {"softcap", cap}, {rows, int64_t{1}}});
}

}  // namespace bp
