// Attention, with masks, grouped heads, a KV cache, and the projections before it.
#include "ops/attention.hpp"

#include <algorithm>
#include <cmath>

#include "ops/families.hpp"
#include "ops/projections.hpp"

namespace bp_cuda {
namespace {

enum Input : size_t { kQ, kK, kV, kMask, kPastKey, kPastValue, kLengths, kProductMask };
constexpr size_t kPresentKey = 1;
constexpr size_t kScores = 3;

int32_t find_attention(const bp::Call& call) {
  int32_t index = 0;
  while (call.node(index).op() != "Attention") ++index;
  return index;
}

/// The shape of Q, K, V or the result as [batch, head, position, size].
Shape heads_shape(bp::Value value, int64_t heads) {
  if (value.rank() == 4) return shape_of(value);
  return {value.dim(0), heads, value.dim(1), value.dim(2) / heads};
}

Heads heads_in(Band band, const Shape& shape) {
  return {band.data, shape[2] * band.row_stride, shape[3], band.row_stride};
}

void copy_heads(Stream& stream, const Shape& shape, int width, Heads from, Heads to) {
  copy_strided(stream, shape, width, from.data, {from.batch, from.head, from.position, 1}, to.data,
               {to.batch, to.head, to.position, 1});
}

class Attention {
 public:
  struct Plan {
    std::array<Shape, 3> shapes;  // Of Q, K and V, by heads_shape.
    AttentionParams params;
    Projections::Plan projections;
    /// Where past and new keys, and values, are joined when there is no output to hold them.
    std::array<size_t, 2> joined;
  };

  static void check(bp::Call& call) {
    const bp::Node node = call.node(find_attention(call));
    const bp::Value q = node.input(kQ);
    if (node.output(kScores)) bp::refuse("cuda's attention does not give its scores");
    if (node.get_int("softmax_precision") == BP_F64) bp::refuse("cuda's softmax is in f32");
    require_head_size(q.dim(-1) / (q.rank() == 3 ? node.get_int("q_num_heads", 1) : 1));
  }

  explicit Attention(bp::Call& call) : node_(find_attention(call)) {
    if (call.num_nodes() > 1) projections_.emplace(call, Matcher(call), node_);
    const bp::Node node = call.node(node_);
    for (size_t i = 0; i < 2; ++i) {
      const bp::Value past = node.input(kPastKey + i);
      const bp::Value present = node.output(kPresentKey + i);
      if (past && present && present.is_output()) call.reuse(present, past, BP_REUSE_APPEND);
    }
  }

  Plan specialize(bp::Call& call) const {
    const bp::Node node = call.node(node_);
    Plan plan{{heads_shape(node.input(kQ), node.get_int("q_num_heads")),
               heads_shape(node.input(kK), node.get_int("kv_num_heads")),
               heads_shape(node.input(kV), node.get_int("kv_num_heads"))},
              {},
              projections_ ? projections_->specialize(call) : Projections::Plan{},
              {}};
    plan.params = describe(node, plan.shapes);
    for (size_t i = 0; i < 2; ++i) {
      const bp::Value past = node.input(kPastKey + i);
      const bp::Value present = node.output(kPresentKey + i);
      if (!past || (present && present.is_output())) continue;
      plan.joined[i] = call.reserve_scratch(past.bytes() + node.input(kK + i).bytes());
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const bp::Node node = call.node(node_);
    std::array<Band, 3> bands{};
    if (projections_) bands = projections_->run(call, plan.projections);
    const auto input = [&](size_t i) {
      return projections_ ? heads_in(bands[i], plan.shapes[i])
                          : heads_of(node.input(i), plan.shapes[i]);
    };
    AttentionParams params = plan.params;
    params.q = input(kQ);
    params.k = join_past(call, plan, 0, input(kK));
    params.v = join_past(call, plan, 1, input(kV));
    const bp::Value y = node.output(0);
    if (y.data() == nullptr || y.size() == 0) return;
    params.out = heads_of(y, heads_shape(y, params.heads));
    params.mask.source = source(node.input(kMask));
    params.product_mask.source = source(node.input(kProductMask));
    params.lengths = node.input(kLengths).data<int64_t>();
    launch_attention(stream_of(call), params, y.dim(0), width_of(y));
  }

 private:
  /// All but the pointers.
  static AttentionParams describe(const bp::Node& node, const std::array<Shape, 3>& shapes) {
    const auto window = [&](const char* side) {
      const int64_t size = node.get_int(side, -1);
      return size >= kLongestSequence ? -1 : static_cast<int>(size);
    };
    const auto& [q, k, v] = shapes;
    require_head_size(q[3]);
    if (k[0] != q[0] || v[0] != q[0]) bp::refuse("cuda's attention does not broadcast the batch");
    AttentionParams p{};
    p.type = type_of(node.input(kQ));
    p.heads = sequence_length(q[1]);
    p.heads_per_key = sequence_length(q[1] / std::max<int64_t>(k[1], 1));
    p.queries = sequence_length(q[2]);
    p.past = node.input(kPastKey) ? sequence_length(node.input(kPastKey).dim(2)) : 0;
    p.keys = sequence_length(p.past + k[2]);
    p.head_size = sequence_length(q[3]);
    p.value_size = sequence_length(v[3]);
    p.left = window("left_window_size");
    p.right = node.get_int("is_causal") != 0 ? 0 : window("right_window_size");
    p.scale = node.get_float("scale", 1 / std::sqrt(static_cast<float>(q[3])));
    p.softcap = node.get_float("softcap");
    p.nan_if_hidden = node.get_int("nan_if_hidden") != 0;
    p.zero_if_nan = node.get_int("zero_if_nan") != 0;
    if (const bp::Value mask = node.input(kProductMask)) {
      std::ranges::copy(broadcast_strides(shape_of(mask), 4), p.product_mask.stride);
    }
    if (const bp::Value mask = node.input(kMask)) {
      std::ranges::copy(broadcast_strides(shape_of(mask), 4), p.mask.stride);
      // Keys beyond a short mask are masked.
      if (mask.rank() > 0 && mask.dim(-1) != 1)
        p.keys = std::min(p.keys, sequence_length(mask.dim(-1)));
    }
    return p;
  }

  /// Writes the present keys (`which` is 0) or values, and gives all that attention reads.
  Heads join_past(bp::Call& call, const Plan& plan, size_t which, Heads fresh) const {
    const bp::Node node = call.node(node_);
    const bp::Value past = node.input(kPastKey + which);
    const bp::Value present = node.output(kPresentKey + which);
    const bool kept = present && present.is_output();
    if (!past && !kept) return fresh;
    const int width = width_of(node.input(kQ));
    const Shape& shape = plan.shapes[kK + which];
    Shape total = shape;
    total[2] += plan.params.past;
    const Heads all =
        kept ? heads_of(present, total) : dense_heads(call.scratch(plan.joined[which]), total);
    if (past && past.data() != all.data) {
      copy_heads(stream_of(call), shape_of(past), width, heads_of(past, shape_of(past)), all);
    }
    Heads tail = all;
    tail.data = advance(all.data, plan.params.past * all.position, width);
    copy_heads(stream_of(call), shape, width, fresh, tail);
    return all;
  }

  int32_t node_;
  std::optional<Projections> projections_;
};

}  // namespace

Heads dense_heads(void* data, const Shape& shape) {
  return {data, product(shape, 1), product(shape, 2), shape[3]};
}

Heads heads_of(bp::Value value, const Shape& shape) {
  if (value.rank() == 3) return heads_in({value.data(), value.dim(2)}, shape);
  const int64_t* strides = value.raw().strides;
  if (strides == nullptr) return dense_heads(value.data(), shape);
  return {value.data(), strides[0], strides[1], strides[2]};
}

bool rows_aligned(std::initializer_list<Heads> all, int64_t elements, int width) {
  return std::all_of(all.begin(), all.end(), [&](const Heads& heads) {
    return is_aligned(heads.data, static_cast<size_t>(elements * width)) &&
           (heads.batch | heads.head | heads.position) % elements == 0;
  });
}

void launch_attention(Stream& stream, AttentionParams& p, int64_t batch, int width) {
  const auto aligned = [&](int elements) {
    return (p.head_size | p.value_size) % elements == 0 &&
           rows_aligned({p.q, p.k, p.v, p.out}, elements, width);
  };
  const auto blocks = [&](int queries) {
    return batch * p.heads * ((p.queries + queries - 1) / queries) *
           ((p.value_size + kValueTile - 1) / kValueTile);
  };
  p.quads = aligned(4);
  // Splitting the keys between warps pays while the blocks alone cannot fill a GPU.
  constexpr int64_t many_blocks = 1024;
  const bool crowded = blocks(kTensorQueries) >= many_blocks;
  const int threads = std::min(threads_for(p.keys), crowded ? kBlock / 2 : kBlock);
  if (p.type == BP_F32 || !aligned(8) || p.head_size > 128) {
    stream.launch<Kernel::attention_plain>(p, blocks(kPlainQueries), threads);
  } else if (p.head_size <= 64) {
    stream.launch<Kernel::attention_tensor_64>(p, blocks(kTensorQueries), threads);
  } else {
    stream.launch<Kernel::attention_tensor_128>(p, blocks(kTensorQueries), threads);
  }
}

void require_head_size(int64_t size) {
  if (size <= kMaxHeadSize) return;
  bp::refuse("cuda's attention takes heads of up to " + std::to_string(kMaxHeadSize) + " elements");
}

int sequence_length(int64_t count) {
  if (count > kLongestSequence) bp::refuse("the sequence is too long for cuda's attention");
  return static_cast<int>(count);
}

void declare_attention(bp::Plugin& plugin) {
  for (const bp::DType dtype : {bp::DType::f32, bp::DType::f16, bp::DType::bf16}) {
    plugin.op<Attention>("Attention", {dtype}).types({dtype}).types(kReals | kBool);
  }
}

void group_attention(Matcher& matcher, int32_t node) {
  if (!matcher.is(node, "Attention")) return;
  std::vector<int32_t> nodes = Projections::match(matcher, node);
  nodes.push_back(node);
  propose<Attention>(matcher, std::move(nodes));
}

}  // namespace bp_cuda
