#include "attention/ragged.hpp"

#include <cmath>
#include <numeric>

#include "attention/head.hpp"
#include "attention/operands.hpp"
#include "base/shares.hpp"

namespace backplane::cpu {
namespace {

enum Input : size_t { kQuery, kKey, kValue, kOffsets, kPositions, kMask, kProductMask };

struct RaggedAttention {
  struct Plan {
    size_t sequences = 0;
    size_t query_heads = 0;
    size_t key_heads = 0;
    size_t width = SIZE_MAX;  ///< Of the masks. Every position is below it.
    size_t parts = 1;         ///< Of each head's queries, if heads alone would leave threads idle.
    size_t grain = 1;
    Scoring scoring;
    size_t scratch = 0;
    size_t bytes_each = 0;
  };

  Plan specialize(bp::Call& call) const {
    const bp::Value query = call.input(kQuery);
    Plan plan;
    plan.sequences = call.input(kOffsets).size() - 1;
    plan.query_heads = query.rank() == 3 ? call.get_int("q_num_heads") : query.dim(1);
    plan.key_heads = query.rank() == 3 ? call.get_int("kv_num_heads") : call.input(kKey).dim(1);
    for (const bp::Value mask : {call.input(kMask), call.input(kProductMask)}) {
      for (const int64_t axis : {-2, -1}) {
        if (mask && mask.dim(axis) != 1) plan.width = std::min<size_t>(plan.width, mask.dim(axis));
      }
    }
    const size_t size = Heads(query, plan.query_heads).first.columns;
    plan.scoring.scale = call.get_float("scale", 1 / std::sqrt(static_cast<float>(size)));
    plan.scoring.softcap = std::max(call.get_float("softcap"), 0.0F);
    plan.scoring.nan_if_hidden = call.get_int("nan_if_hidden") != 0;
    plan.scoring.zero_if_nan = call.get_int("zero_if_nan") != 0;

    constexpr size_t kFewestInAPart = 24;
    const size_t workers = call.host().workers();
    const size_t tokens = query.dim(-2);
    const size_t mean = tokens / std::max<size_t>(plan.sequences, 1);
    plan.parts = std::clamp<size_t>(mean / kFewestInAPart, 1,
                                    workers / std::gcd(plan.sequences * plan.key_heads, workers));
    plan.grain = grain_for((mean + 4) * mean * size / (8 * plan.parts));
    plan.bytes_each = layout_of(call, plan, std::min(tokens, plan.width)).bytes;
    plan.scratch = call.reserve_scratch(plan.bytes_each * workers);
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    check_sequences(call, plan);
    parallel_pieces(
        machine_of(call), plan.sequences * plan.key_heads * plan.parts, plan.grain,
        [](size_t begin, size_t) { return begin + 1; },
        [&](const Piece& piece, size_t worker) { attend(call, plan, piece.begin, worker); });
  }

 private:
  static Head::Layout layout_of(const bp::Call& call, const Plan& plan, size_t length) {
    const auto size = [&](Input i) { return Heads(call.input(i), plan.key_heads).first.columns; };
    const size_t group = plan.query_heads / std::max<size_t>(plan.key_heads, 1);
    return Head::lay_out(machine_of(call), DType::f32, length * group, length, size(kKey),
                         size(kValue));
  }

  static void check_sequences(const bp::Call& call, const Plan& plan) {
    const auto offsets = call.input<int64_t>(kOffsets);
    const auto positions = call.input<int64_t>(kPositions);
    if (offsets[0] != 0 || !std::is_sorted(offsets.begin(), offsets.end()) ||
        offsets[plan.sequences] != static_cast<int64_t>(positions.size())) {
      bp::invalid("the offsets must rise from 0 to the number of tokens");
    }
    for (size_t sequence = 0; sequence < plan.sequences; ++sequence) {
      int64_t last = -1;
      for (int64_t token = offsets[sequence]; token < offsets[sequence + 1]; ++token) {
        if (positions[token] <= last || static_cast<size_t>(positions[token]) >= plan.width)
          bp::invalid("the positions of a sequence must rise, and lie within the masks");
        last = positions[token];
      }
    }
  }

  /// Items count parts, then key heads, then sequences.
  static void attend(const bp::Call& call, const Plan& plan, size_t item, size_t worker) {
    const size_t part = item % plan.parts;
    const size_t key_head = item / plan.parts % plan.key_heads;
    const size_t sequence = item / plan.parts / plan.key_heads;
    const int64_t* offsets = call.input(kOffsets).data<int64_t>() + sequence;
    const size_t length = offsets[1] - offsets[0];
    const size_t first = part * length / plan.parts;
    const size_t count = ((part + 1) * length / plan.parts) - first;
    if (count == 0) return;
    const auto rows = [&](bp::Value value, size_t heads, size_t head, size_t from, size_t height) {
      const Matrix all = Heads(value, heads).at(head);
      return all.block(offsets[0] + from, 0, height, all.columns);
    };
    const Head::Layout layout = layout_of(call, plan, length);
    Head head(machine_of(call), layout,
              call.scratch<std::byte>(plan.scratch + (worker * plan.bytes_each)),
              rows(call.input(kKey), plan.key_heads, key_head, 0, length),
              rows(call.input(kValue), plan.key_heads, key_head, 0, length));

    // A sequence without holes reads a block of each mask where it lies.
    const int64_t* places = call.input(kPositions).data<int64_t>() + offsets[0];
    const bool holes = static_cast<size_t>(places[length - 1] - places[0]) >= length;
    Scoring scoring = plan.scoring;
    scoring.limit = length;
    scoring.position = static_cast<int64_t>(first);
    scoring.places = holes ? places : nullptr;
    const size_t group = plan.query_heads / plan.key_heads;
    for (size_t own = key_head * group; own < (key_head + 1) * group; ++own) {
      const auto mask = [&](Input input) {
        const Matrix whole = mask_of(call.input(input), sequence, own, 0);
        return holes || whole.data == nullptr
                   ? whole
                   : whole.block(places[first], places[0], count, length);
      };
      scoring.mask = mask(kMask);
      scoring.product_mask = mask(kProductMask);
      head.attend(rows(call.input(kQuery), plan.query_heads, own, first, count), scoring,
                  rows(call.output(0), plan.query_heads, own, first, count));
    }
  }
};

}  // namespace

void declare_ragged_attention(bp::Plugin& plugin) {
  plugin.op<RaggedAttention>("RaggedAttention", {DType::f32}).types({DType::boolean, DType::f32});
}

}  // namespace backplane::cpu
