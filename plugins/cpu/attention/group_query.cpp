// Tokens go by their position in the sequence. A head of the cache is [capacity, size], and its
// row 0 holds position 0, or in a sliding cache, the oldest that is left. The new keys and values
// are written first, and the queries then read the cache. Nothing is sized by the lengths in
// `seqlens_k`, so one specialization serves every step that fits the capacity.
#include "attention/group_query.hpp"

#include <cmath>
#include <cstring>

#include "attention/decoding.hpp"
#include "attention/head.hpp"
#include "attention/operands.hpp"
#include "base/shares.hpp"

namespace backplane::cpu {
namespace {

enum Input : size_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kLastKey = 5,
  kCos = 7,
  kSin,
  kPositions,
  kBias
};
enum Output : size_t { kResult, kPresentKey };

/// A thread takes this many tokens of a prompt at a time, and packs their keys once for them.
constexpr size_t kTokensInAPiece = 96;

struct Plan {
  size_t batch = 0;
  size_t tokens = 0;
  size_t heads = 0;
  size_t key_heads = 0;
  size_t size = 0;
  size_t past = 0;     ///< The rows of the past cache.
  size_t present = 0;  ///< And of the present one.
  size_t window = 0;   ///< The keys that a query sees at most.
  size_t seen = 0;     ///< The keys that all the new tokens see at most.
  bool slides = false;
  bool turns = false;
  bool interleaved = false;
  bool decodes = false;
  Scoring scoring;
  // In scratch memory.
  size_t staged[2] = {};  ///< Keys and values, where a sliding cache drops what the step reads.
  size_t groups = 0;
  size_t queries = 0;
  size_t work = 0;
  size_t worker_bytes = 0;

  size_t group() const { return heads / key_heads; }
  /// The position in row 0 of a cache that has seen so many tokens.
  size_t oldest(size_t count) const {
    const size_t gap = past - window + 1;
    return slides && count > past ? round_up(count - past, gap) : 0;
  }
};

/// One run.
class Step {
 public:
  Step(const bp::Call& call, const Plan& plan)
      : call_(call), plan_(plan), ops_(score_ops(machine_of(call))) {
    for (size_t row = 0; row < plan.batch; ++row) check(row);
  }

  void update_cache() const {
    const size_t heads = plan_.batch * plan_.key_heads;
    const bool in_place = call_.input(kPastKey).data() == call_.output(kPresentKey).data();
    const size_t elements = (in_place ? plan_.tokens : plan_.present) * plan_.size;
    machine_of(call_).parallel_ranges(2 * heads, grain_for(elements),
                                      [&](size_t begin, size_t end, size_t) {
                                        for (size_t item = begin; item < end; ++item)
                                          update_head(item % 2, item / 2);
                                      });
  }

  void decode_token() const {
    const std::span groups(call_.scratch<QueryGroup>(plan_.groups), plan_.batch * plan_.key_heads);
    const size_t width = plan_.group() * plan_.size;
    for (size_t index = 0; index < groups.size(); ++index) {
      const size_t row = index / plan_.key_heads;
      float* const queries = call_.scratch<float>(plan_.queries) + (index * width);
      for (size_t member = 0; member < plan_.group(); ++member) {
        const size_t head = (index % plan_.key_heads * plan_.group()) + member;
        read(kQuery, row, head, 0, queries + (member * plan_.size));
      }
      const Matrix keys = visible(0, index, 0, 1);
      groups[index] = {{queries, plan_.group(), plan_.size, plan_.size},
                       {floats(keys), keys.rows, plan_.size, keys.row_stride},
                       floats(visible(1, index, 0, 1)),
                       call_.output(kResult).data<float>() + (index * width)};
    }
    decode(machine_of(call_), groups, plan_.scoring.scale, plan_.scoring.softcap,
           call_.scratch<float>(plan_.work));
  }

  void attend_prompt() const {
    const size_t pieces = ceil_div(plan_.tokens, kTokensInAPiece);
    const auto one = [](size_t begin, size_t) { return begin + 1; };
    // Later tokens see more keys, so they go first, and the short pieces even out the threads.
    const auto attend = [&](const Piece& piece, size_t worker) {
      const size_t first = (pieces - 1 - (piece.begin % pieces)) * kTokensInAPiece;
      attend_piece(piece.begin / pieces, first, std::min(plan_.tokens, first + kTokensInAPiece),
                   worker);
    };
    parallel_pieces(machine_of(call_), plan_.batch * plan_.key_heads * pieces,
                    grain_for(plan_.tokens * plan_.seen * plan_.size), one, attend);
  }

 private:
  static float* floats(const Matrix& matrix) {
    return static_cast<float*>(const_cast<void*>(matrix.data));
  }

  /// The tokens that a row of the batch has after this step, and before it. A first prompt may be
  /// padded at its end, and starts at 0 however short the row is.
  size_t end_of(size_t row) const {
    return call_.input(kLastKey).data<int32_t>()[row] + int64_t{1};
  }
  size_t start_of(size_t row) const { return std::max(end_of(row), plan_.tokens) - plan_.tokens; }
  size_t first_seen(size_t position) const {
    return std::max(position + 1, plan_.window) - plan_.window;
  }

  void check(size_t row) const {
    const auto require = [&](bool holds, const char* what, size_t limit) {
      if (holds) return;
      bp::invalid("seqlens_k holds " + std::to_string(call_.input(kLastKey).data<int32_t>()[row]) +
                  " for " + std::to_string(plan_.tokens) + " new tokens, and " + what +
                  std::to_string(limit));
    };
    require(end_of(row) <= INT32_MAX, "it must be from -1 to ", INT32_MAX - 1);
    const size_t end = start_of(row) + plan_.tokens;
    require(plan_.slides || start_of(row) <= plan_.past, "the past cache has only ", plan_.past);
    require(plan_.slides || end <= plan_.present, "the cache has room for ", plan_.present);
    if (const bp::Value bias = call_.input(kBias))
      require(std::cmp_less_equal(end, bias.dim(3)), "attention_bias covers ", bias.dim(3));
    for (size_t token = 0; plan_.turns && token < plan_.tokens; ++token) {
      const int64_t position = position_of(row, token);
      if (position >= 0 && position < call_.input(kCos).dim(0)) continue;
      bp::invalid("a token's position is " + std::to_string(position) + ", and cos_cache has " +
                  std::to_string(call_.input(kCos).dim(0)) + " rows");
    }
  }

  int64_t position_of(size_t row, size_t token) const {
    const bp::Value given = call_.input(kPositions);
    if (!given) return static_cast<int64_t>(start_of(row) + token);
    const auto extent = [&](int64_t axis) -> size_t {
      return std::max<int64_t>(given.dim(axis), 1);
    };
    return given.data<int64_t>()[(row % extent(-2) * extent(-1)) + (token % extent(-1))];
  }

  /// One head of a new token's query, key or value, turned by its position.
  void read(size_t part, size_t row, size_t head, size_t token, float* to) const {
    const bool packed = !call_.input(kKey);
    const bp::Value from = call_.input(packed ? size_t{kQuery} : part);
    if (packed && part != kQuery) head += plan_.heads + ((part - kKey) * plan_.key_heads);
    Angles angles;
    if (plan_.turns && part != kValue) {
      const size_t pairs = call_.input(kCos).dim(1);
      const size_t at = position_of(row, token) * pairs;
      angles = {call_.input(kCos).data<float>() + at, call_.input(kSin).data<float>() + at, pairs,
                plan_.interleaved};
    }
    const size_t at = (((row * plan_.tokens) + token) * from.dim(2)) + (head * plan_.size);
    ops_.rotate(from.data<float>() + at, plan_.size, angles, to);
  }

  /// `which` is 0 for the keys and 1 for the values, and `index` counts heads through the batch.
  Matrix present(size_t which, size_t index) const {
    return Heads(call_.output(kPresentKey + which), plan_.key_heads).at(index);
  }
  Matrix staged(size_t which, size_t index) const {
    return Heads(call_.scratch(plan_.staged[which]), DType::f32, plan_.key_heads, plan_.seen,
                 plan_.size)
        .at(index);
  }

  /// Whether the present cache lacks a token that this step reads.
  bool is_staged(size_t row) const {
    return plan_.slides &&
           (plan_.oldest(end_of(row)) > first_seen(start_of(row)) || end_of(row) < plan_.tokens);
  }

  /// The keys or values that the new tokens [first, last) see.
  Matrix visible(size_t which, size_t index, size_t first, size_t last) const {
    const size_t row = index / plan_.key_heads;
    const size_t begin = first_seen(start_of(row) + first);
    const size_t origin = is_staged(row) ? first_seen(start_of(row)) : plan_.oldest(end_of(row));
    const Matrix all = is_staged(row) ? staged(which, index) : present(which, index);
    return all.block(begin - origin, 0, start_of(row) + last - begin, plan_.size);
  }

  /// Fills the rows of `to` with the tokens at the positions [begin, end).
  void fill(size_t which, size_t index, size_t begin, size_t end, const Matrix& to) const {
    const size_t row = index / plan_.key_heads;
    const size_t start = start_of(row);
    const size_t origin = plan_.oldest(start);
    const Matrix past = Heads(call_.input(kPastKey + which), plan_.key_heads).at(index);
    for (size_t position = begin; position < end; ++position) {
      float* const target = floats(to) + ((position - begin) * to.row_stride);
      if (position >= start && position < start + plan_.tokens) {
        read(kKey + which, row, index % plan_.key_heads, position - start, target);
      } else if (position - origin < plan_.past) {
        std::memmove(target, floats(past) + ((position - origin) * past.row_stride),
                     plan_.size * sizeof(float));
      } else {
        std::fill_n(target, plan_.size, 0.0F);
      }
    }
  }

  void update_head(size_t which, size_t index) const {
    const size_t row = index / plan_.key_heads;
    const size_t start = start_of(row);
    const size_t end = start + plan_.tokens;
    const Matrix cache = present(which, index);
    const auto from = [&](size_t first) {
      return cache.block(first, 0, plan_.present - first, plan_.size);
    };
    const bool in_place =
        call_.input(kPastKey + which).data() == call_.output(kPresentKey + which).data();
    if (plan_.slides && in_place && !is_staged(row) && plan_.oldest(start) == plan_.oldest(end)) {
      fill(which, index, start, end, from(start - plan_.oldest(start)));
    } else if (plan_.slides) {
      if (is_staged(row)) fill(which, index, first_seen(start), end, staged(which, index));
      const size_t origin = plan_.oldest(end_of(row));
      fill(which, index, origin, end_of(row), cache);
      const Matrix unused = from(end_of(row) - origin);
      std::fill_n(floats(unused), unused.rows * plan_.size, 0.0F);
    } else if (in_place) {
      fill(which, index, start, end, from(start));
      const size_t added = std::max(end, plan_.past);
      fill(which, index, added, plan_.present, from(added));
    } else {
      fill(which, index, 0, plan_.present, cache);
    }
  }

  /// The new tokens [first, last), for each query head that shares this head of the cache.
  void attend_piece(size_t index, size_t first, size_t last, size_t worker) const {
    const Machine& machine = machine_of(call_);
    const size_t row = index / plan_.key_heads;
    const size_t count = last - first;
    const Matrix keys = visible(0, index, first, last);
    const Head::Layout layout = Head::lay_out(machine, DType::f32, count * plan_.group(), keys.rows,
                                              plan_.size, plan_.size);
    Head head(machine, layout, call_.scratch<std::byte>(plan_.work + (worker * plan_.worker_bytes)),
              keys, visible(1, index, first, last));
    Scoring scoring = plan_.scoring;
    scoring.position = static_cast<int64_t>(keys.rows - count);
    scoring.limit = keys.rows;
    float* const queries =
        call_.scratch<float>(plan_.queries) + (worker * kTokensInAPiece * plan_.size);
    const Heads results(call_.output(kResult), plan_.heads);
    for (size_t member = 0; member < plan_.group(); ++member) {
      const size_t own = (index % plan_.key_heads * plan_.group()) + member;
      for (size_t i = 0; i < count; ++i)
        read(kQuery, row, own, first + i, queries + (i * plan_.size));
      if (const bp::Value bias = call_.input(kBias)) {
        scoring.mask = mask_of(bias, row, own, first)
                           .block(0, first_seen(start_of(row) + first), count, keys.rows);
      }
      head.attend(Matrix::dense(queries, DType::f32, count, plan_.size), scoring,
                  results.at((row * plan_.heads) + own).block(first, 0, count, plan_.size));
    }
  }

  const bp::Call& call_;
  const Plan& plan_;
  const ScoreOps& ops_;
};

class GroupQuery {
 public:
  explicit GroupQuery(bp::Call& call) {
    for (const size_t i : {0, 1})
      call.reuse(call.output(kPresentKey + i), call.input(kPastKey + i), BP_REUSE_APPEND);
  }

  Plan specialize(bp::Call& call) const {
    Plan plan = describe(call);
    const size_t cached = plan.batch * plan.key_heads;
    const size_t head_bytes = plan.size * sizeof(float);
    for (size_t i = 0; plan.slides && i < 2; ++i)
      plan.staged[i] = call.reserve_scratch(cached * plan.seen * head_bytes);
    if (plan.decodes) {
      plan.groups = call.reserve_scratch(cached * sizeof(QueryGroup));
      plan.queries = call.reserve_scratch(plan.batch * plan.heads * head_bytes);
      plan.work =
          call.reserve_scratch(decoding_bytes(plan.batch * plan.heads, plan.seen, plan.size));
      return plan;
    }
    const size_t workers = call.host().workers();
    plan.queries = call.reserve_scratch(workers * kTokensInAPiece * head_bytes);
    plan.worker_bytes = Head::lay_out(machine_of(call), DType::f32, kTokensInAPiece, plan.seen,
                                      plan.size, plan.size)
                            .bytes;
    plan.work = call.reserve_scratch(workers * plan.worker_bytes);
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const Step step(call, plan);
    step.update_cache();
    plan.decodes ? step.decode_token() : step.attend_prompt();
  }

 private:
  static Plan describe(const bp::Call& call) {
    Plan plan;
    plan.batch = call.input(kQuery).dim(0);
    plan.tokens = call.input(kQuery).dim(1);
    plan.heads = call.get_int("num_heads");
    plan.key_heads = call.get_int("kv_num_heads");
    plan.size = call.input(kPastKey).dim(3);
    plan.past = call.input(kPastKey).dim(2);
    plan.present = call.output(kPresentKey).dim(2);
    plan.slides = call.get_int("sliding_window_cache") != 0;
    plan.turns = call.get_int("do_rotary") != 0;
    plan.interleaved = call.get_int("rotary_interleaved") != 0;
    plan.decodes = plan.tokens == 1 && !call.input(kBias);
    const int64_t window = call.get_int("local_window_size");
    plan.window = window > 0 ? std::min<size_t>(window, INT32_MAX) : INT32_MAX;
    plan.seen = plan.window - 1 + plan.tokens;
    if (!plan.slides) plan.seen = std::min(plan.seen, plan.present);
    const float scale = call.get_float("scale");
    plan.scoring.scale = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(plan.size));
    plan.scoring.softcap = std::max(call.get_float("softcap"), 0.0F);
    plan.scoring.left = static_cast<int64_t>(plan.window) - 1;
    plan.scoring.right = 0;
    return plan;
  }
};

}  // namespace

void declare_group_query(bp::Plugin& plugin) {
  plugin.op<GroupQuery>("GroupQueryAttention", {DType::f32});
}

}  // namespace backplane::cpu
