// Attention: finds each head where it lies, appends to the cache, and shares heads among threads.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "attention/group_query.hpp"
#include "attention/head.hpp"
#include "attention/operands.hpp"
#include "attention/ragged.hpp"
#include "base/shares.hpp"
#include "families.hpp"

namespace backplane::cpu {
namespace {

enum Input : size_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kLengths, kProductMask };
enum Output : size_t { kResult, kPresentKey, kPresentValue, kScores };

/// Keys or values: the new ones, and if there is a cache, the old ones and both together.
struct Cache {
  Heads fresh;
  Heads past;
  Heads all;
  bool joins = false;

  void join(size_t index) const {
    if (!joins) return;
    const Matrix to = all.at(index);
    const auto copy = [&](const Matrix& from, size_t first_row) {
      for (size_t row = 0; row < from.rows && from.columns != 0; ++row) {
        std::memcpy(const_cast<void*>(to.block(first_row + row, 0, 1, 1).data),
                    from.block(row, 0, 1, 1).data, from.columns * bp::bits(from.dtype) / 8);
      }
    };
    if (past.first.data != all.first.data) copy(past.at(index), 0);
    copy(fresh.at(index), past.first.rows);
  }
};

class Attention {
 public:
  struct Plan {
    size_t batch = 0;
    size_t query_heads = 0;
    size_t key_heads = 0;
    size_t queries = 0;
    size_t keys = 0;  ///< With the past ones.
    /// The queries of a head are cut into this many parts, when heads alone would leave threads
    /// idle.
    size_t parts = 1;
    size_t grain = 1;
    Scoring scoring;
    Head::Layout layout;
    size_t scratch = 0;
    /// In scratch memory: keys and values joined to a past, where no output holds them.
    size_t joined[2] = {};
  };

  static void check(bp::Call& call) {
    if (call.output(kScores)) bp::refuse("cpu does not keep the scores for qk_matmul_output");
    if (call.input(kValue).dtype() != call.input(kQuery).dtype())
      bp::refuse("V's dtype is not Q's");
    if (call.get_int("softmax_precision") == BP_F64) bp::refuse("softmax_precision is f64");
  }

  explicit Attention(bp::Call& call) {
    for (const size_t i : {0, 1}) {
      if (call.input(kPastKey + i) && call.output(kPresentKey + i)) {
        call.reuse(call.output(kPresentKey + i), call.input(kPastKey + i), BP_REUSE_APPEND);
      }
    }
  }

  Plan specialize(bp::Call& call) const {
    const bp::Value query = call.input(kQuery);
    Plan plan;
    plan.batch = query.dim(0);
    plan.query_heads = query.rank() == 3 ? call.get_int("q_num_heads") : query.dim(1);
    plan.key_heads = query.rank() == 3 ? call.get_int("kv_num_heads") : call.input(kKey).dim(1);
    plan.queries = query.dim(-2);
    const size_t past = call.input(kPastKey) ? call.input(kPastKey).dim(2) : 0;
    plan.keys = past + call.input(kKey).dim(-2);
    const size_t sizes[2] = {Heads(call.input(kKey), plan.key_heads).first.columns,
                             Heads(call.input(kValue), plan.key_heads).first.columns};
    if (query.dtype() == DType::bf16 && sizes[0] % 2 != 0) bp::refuse("a bf16 head's size is odd");
    plan.scoring = scoring_of(call, plan, sizes[0]);
    plan.scoring.position = static_cast<int64_t>(past);

    const size_t workers = call.host().workers();
    const size_t heads = plan.batch * plan.key_heads;
    const size_t sharing = plan.queries * plan.query_heads / std::max<size_t>(plan.key_heads, 1);
    constexpr size_t kFewestInAPart = 24;
    plan.parts =
        std::clamp<size_t>(plan.queries / kFewestInAPart, 1, workers / std::gcd(heads, workers));
    plan.grain = grain_for((sharing + 4) * plan.keys * (sizes[0] + sizes[1]) / (16 * plan.parts));
    plan.layout =
        Head::lay_out(machine_of(call), query.dtype(), sharing, plan.keys, sizes[0], sizes[1]);
    plan.scratch = call.reserve_scratch(plan.layout.bytes * workers);
    for (const size_t i : {0, 1}) {
      if (call.input(kPastKey) && !call.output(kPresentKey + i)) {
        plan.joined[i] = call.reserve_scratch(heads * plan.keys * sizes[i] * sizeof(float));
      }
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const Machine& machine = machine_of(call);
    const Cache keys = cache_of(call, plan, 0);
    const Cache values = cache_of(call, plan, 1);
    const size_t heads = plan.batch * plan.key_heads;
    const auto join = [&](size_t index) {
      keys.join(index);
      values.join(index);
    };
    for (size_t index = 0; plan.parts > 1 && index < heads; ++index) join(index);
    const auto rest_of_head = [&](size_t begin, size_t limit) {
      return std::min(round_up(begin + 1, plan.parts), limit);
    };
    const auto run_parts = [&](const Piece& piece, size_t worker) {
      auto* scratch = call.scratch<std::byte>(plan.scratch + (worker * plan.layout.bytes));
      const size_t index = piece.begin / plan.parts;
      const size_t first = piece.begin % plan.parts;
      const size_t last = first + (piece.end - piece.begin);
      if (plan.parts == 1) join(index);
      const size_t length = length_of(call, plan, index / plan.key_heads);
      const auto valid = [&](const Heads& all) {
        return all.at(index).block(0, 0, length, all.first.columns);
      };
      Head head(machine, plan.layout, scratch, valid(keys.all), valid(values.all));
      if (piece.end < piece.limit) head.expect(keys.all.at(index + 1), values.all.at(index + 1));
      attend(call, plan, head, index, first * plan.queries / plan.parts,
             last * plan.queries / plan.parts);
    };
    parallel_pieces(machine, heads * plan.parts, plan.grain, rest_of_head, run_parts);
  }

 private:
  static Scoring scoring_of(const bp::Call& call, const Plan& plan, size_t key_size) {
    Scoring scoring;
    scoring.scale = call.get_float("scale", 1 / std::sqrt(static_cast<float>(key_size)));
    scoring.softcap = std::max(call.get_float("softcap"), 0.0F);
    const auto widest = static_cast<int64_t>(plan.keys + plan.queries);
    scoring.left = std::min(call.get_int("left_window_size", -1), widest);
    scoring.right = std::min(call.get_int("right_window_size", -1), widest);
    if (call.get_int("is_causal") != 0) scoring.right = 0;
    scoring.limit = plan.keys;
    if (const bp::Value mask = call.input(kMask); mask && mask.rank() > 0 && mask.dim(-1) != 1)
      scoring.limit = std::min<size_t>(mask.dim(-1), plan.keys);
    scoring.nan_if_hidden = call.get_int("nan_if_hidden") != 0;
    scoring.zero_if_nan = call.get_int("zero_if_nan") != 0;
    return scoring;
  }

  /// The keys of a row of the batch, without its padding.
  static size_t length_of(const bp::Call& call, const Plan& plan, size_t batch) {
    if (!call.input(kLengths)) return plan.keys;
    const int64_t length = call.input(kLengths).data<int64_t>()[batch];
    if (length < 0 || length > static_cast<int64_t>(plan.keys)) {
      bp::invalid("nonpad_kv_seqlen holds " + std::to_string(length) + ", and there are " +
                  std::to_string(plan.keys) + " keys");
    }
    return length;
  }

  /// `which` is 0 for the keys and 1 for the values.
  static Cache cache_of(const bp::Call& call, const Plan& plan, size_t which) {
    const bp::Value past = call.input(kPastKey + which);
    const bp::Value present = call.output(kPresentKey + which);
    Cache cache;
    cache.all = cache.fresh = Heads(call.input(kKey + which), plan.key_heads);
    cache.joins = past || present;
    if (past) cache.past = Heads(past, plan.key_heads);
    if (present) {
      cache.all = Heads(present, plan.key_heads);
    } else if (past) {
      cache.all = Heads(call.scratch(plan.joined[which]), past.dtype(), plan.key_heads, plan.keys,
                        past.dim(3));
    }
    return cache;
  }

  /// Queries [first, last) of every query head that shares the key head with this flat index.
  static void attend(const bp::Call& call, const Plan& plan, Head& head, size_t index, size_t first,
                     size_t last) {
    const size_t batch = index / plan.key_heads;
    const size_t group = plan.query_heads / plan.key_heads;
    const Heads queries(call.input(kQuery), plan.query_heads);
    const Heads results(call.output(kResult), plan.query_heads);
    Scoring scoring = plan.scoring;
    if (call.input(kLengths)) {
      const auto length = static_cast<int64_t>(length_of(call, plan, batch));
      scoring.position = length - static_cast<int64_t>(plan.queries);
      scoring.limit = std::min<size_t>(scoring.limit, length);
    }
    scoring.position += static_cast<int64_t>(first);
    for (size_t member = 0; member < group; ++member) {
      const size_t own = (index % plan.key_heads * group) + member;
      scoring.mask = mask_of(call.input(kMask), batch, own, first);
      scoring.product_mask = mask_of(call.input(kProductMask), batch, own, first);
      const auto part = [&](const Heads& tensor) {
        return tensor.at((index * group) + member)
            .block(first, 0, last - first, tensor.first.columns);
      };
      head.attend(part(queries), scoring, part(results));
    }
  }
};

}  // namespace

void declare_attention(bp::Plugin& plugin, const Machine& machine) {
  const bp::DTypes floats = machine.product_dtypes();
  plugin.op<Attention>("Attention", floats)
      .types(floats)
      .types({DType::boolean, DType::f32, DType::bf16});
  declare_group_query(plugin);
  declare_ragged_attention(plugin);
}

}  // namespace backplane::cpu
