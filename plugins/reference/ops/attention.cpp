// Scaled dot-product attention, and the rotary embedding that comes before it.
#include <algorithm>
#include <cmath>

#include "reference/kernels.hpp"
#include "reference/ops/reduction.hpp"
#include "reference/product.hpp"

namespace reference {
namespace {

/// A tensor as [batch, heads, length, size], also when it is [batch, length, heads x size].
View by_heads(Value value, Index heads) {
  if (value.rank() == 4) return View(value);
  return View(Shape{value.dim(0), value.dim(1), heads, value.dim(2) / heads})
      .permuted({0, 2, 1, 3});
}

/// The keys or the values: the past ones, if any, then the new.
class Cache {
 public:
  Cache(Value past, Value fresh, Index heads)
      : past_(past), fresh_(fresh), view_(by_heads(fresh, heads)) {}

  Index heads() const { return view_.shape[1]; }
  Index size() const { return view_.shape[3]; }
  Index past_length() const { return past_ ? past_.dim(2) : 0; }
  Index length() const { return past_length() + view_.shape[2]; }

  /// The [length, size] matrix of one head, counted through the batch.
  Reals head(Index index) const {
    const Index old = past_length() * size();
    const Index added = view_.shape[2] * size();
    Reals matrix(old + added);
    load(past_, index * old, old, matrix.data());
    load(fresh_, view_, index * added, added, matrix.data() + old);
    return matrix;
  }

  void write(const Task& task, Value present) const {
    if (!present) return;
    const View whole(present);
    if (past_) move_view(task, present, whole.sliced(2, 0, past_length()), past_, View(past_));
    move_view(task, present, whole.sliced(2, past_length(), view_.shape[2]), fresh_, view_);
  }

 private:
  Value past_;
  Value fresh_;
  View view_;
};

/// What the masks do to one query's scores: score = (kept ? score : 0) + added.
struct RowMask {
  explicit RowMask(Index keys) : kept(keys), added(keys) {}

  Reals kept;
  Reals added;
};

class Masks {
 public:
  /// `scores` is [batch, heads, queries, keys].
  Masks(const Task& task, const Shape& scores, Index past)
      : mask_(task.input(3)),
        products_(task.input(7)),
        view_(scores),
        product_view_(products_ ? View(products_).broadcast(scores) : view_),
        lengths_(ints(task.input(6))),
        keys_(scores[3]),
        past_(past),
        left_(task.get_int("left_window_size", -1)),
        right_(task.flag("is_causal") ? 0 : task.get_int("right_window_size", -1)) {
    for (const Index length : lengths_) check_range("nonpad_kv_seqlen", length, 0, keys_);
    if (!mask_) return;
    // A mask that is too short hides the last keys, but a single column is broadcast.
    Shape covered = scores;
    if (mask_.rank() > 0 && mask_.dim(-1) != 1) covered[3] = std::min(keys_, mask_.dim(-1));
    view_ = View(mask_).broadcast(covered);
  }

  /// The keys after these are padding, whose values are not read.
  Index valid(Index head) const {
    return lengths_.empty() ? keys_ : lengths_[head / view_.shape[1]];
  }

  void fill(Index head, Index query, RowMask& row) const {
    const Index queries = view_.shape[2];
    const Index covered = view_.shape[3];
    const Index position = query + (lengths_.empty() ? past_ : valid(head) - queries);
    const Index index = head * queries + query;
    const bool boolean = mask_ && mask_.dtype() == DType::boolean;
    if (mask_) load(mask_, view_, index * covered, covered, row.added.data());
    if (products_) load(products_, product_view_, index * keys_, keys_, row.kept.data());
    for (Index key = 0; key < keys_; ++key) {
      const bool hidden =
          key >= std::min(valid(head), covered) || (boolean && row.added[key] == 0) ||
          (left_ >= 0 && position - key > left_) || (right_ >= 0 && key - position > right_);
      if (!mask_ || boolean) row.added[key] = 0;
      if (!products_) row.kept[key] = 1;
      if (hidden) row.kept[key] = 0;
      if (hidden) row.added[key] = -HUGE_VAL;
    }
  }

 private:
  Value mask_;
  Value products_;
  View view_;
  View product_view_;
  Ints lengths_;
  Index keys_;
  Index past_;
  Index left_;
  Index right_;
};

/// Turns one query's scaled scores into weights, and stores the stage that output 3 asks for.
void weigh(const Task& task, Index row, const RowMask& mask, Reals& scores) {
  const Index shown = task.get_int("qk_matmul_output_mode");
  const double cap = task.get_float("softcap");
  const auto show = [&](Index stage) {
    const Index keys = std::ssize(scores);
    if (stage == shown) store(task.output(3), row * keys, keys, scores.data());
  };
  show(0);
  if (cap > 0) {
    for (double& score : scores) score = cap * std::tanh(score / cap);
  }
  show(1);
  for (size_t key = 0; key < scores.size(); ++key) {
    scores[key] = (mask.kept[key] != 0 ? scores[key] : 0) + mask.added[key];
  }
  show(2);
  // Rounding to f32 keeps a mask of the lowest f32 uniform over a row that it covers wholly.
  if (task.input(0).dtype() != DType::f64) {
    for (double& score : scores) score = round_to(DType::f32, score);
  }
  const double top = max_of(scores);
  for (double& score : scores) score = std::exp(score - top);
  const double sum = sum_of(scores);
  const bool zeros =
      task.flag("zero_if_nan") ? std::isnan(sum) : top == -HUGE_VAL && !task.flag("nan_if_hidden");
  for (double& score : scores) score = zeros ? 0 : score / sum;
  show(3);
}

double scale_of(const Task& task, Index head_size) {
  if (task.attribute("scale") != nullptr) return task.get_float("scale");
  return 1 / std::sqrt(static_cast<double>(std::max<Index>(head_size, 1)));
}

void attention(const Task& task) {
  const View q = by_heads(task.input(0), task.get_int("q_num_heads"));
  const Cache keys(task.input(4), task.input(1), task.get_int("kv_num_heads"));
  const Cache values(task.input(5), task.input(2), task.get_int("kv_num_heads"));
  const Index heads = q.shape[1];
  const Index queries = q.shape[2];
  const Index size = q.shape[3];
  const Index length = keys.length();
  const View y = by_heads(task.output(0), heads);
  const Masks masks(task, {q.shape[0], heads, queries, length}, keys.past_length());
  const double scale = scale_of(task, size);
  keys.write(task, task.output(1));
  values.write(task, task.output(2));
  task.for_ranges(q.shape[0] * heads, queries * length, [&](Index begin, Index end) {
    Reals query(size);
    RowMask mask(length);
    Reals scores(length);
    Reals result(values.size());
    for (Index head = begin; head < end; ++head) {
      const Reals k = keys.head(head / (heads / keys.heads()));
      const Reals v = values.head(head / (heads / keys.heads()));
      for (Index row = head * queries; row < (head + 1) * queries; ++row) {
        load(task.input(0), q, row * size, size, query.data());
        for (Index j = 0; j < length; ++j) {
          scores[j] = scale * dot(query.data(), k.data() + j * size, size);
        }
        masks.fill(head, row % queries, mask);
        weigh(task, row, mask, scores);
        multiply(scores.data(), v.data(), result.data(), 1, values.size(), masks.valid(head));
        store(task.output(0), y.at(row * values.size()), values.size(), result.data());
      }
    }
  });
}

/// Reads the masks of RaggedAttention for the tokens at two positions of a sequence.
void fill_ragged_mask(const Task& task, const Shape& at, Index key, RowMask& row) {
  const auto element = [&](Value mask) {
    Index index = 0;
    for (Index axis = -mask.rank(); axis < 0; ++axis) {
      const Index coordinate = mask.dim(axis) == 1 ? 0 : at.end()[axis];
      check_range("position", coordinate, 0, mask.dim(axis) - 1);
      index = index * mask.dim(axis) + coordinate;
    }
    double value = 0;
    load(mask, index, 1, &value);
    return value;
  };
  const Value mask = task.input(5);
  const bool boolean = mask && mask.dtype() == DType::boolean;
  const bool hidden = boolean && element(mask) == 0;
  row.kept[key] = task.input(6) ? element(task.input(6)) : 1;
  row.added[key] = mask && !boolean ? element(mask) : 0;
  if (hidden) row.kept[key] = 0;
  if (hidden) row.added[key] = -HUGE_VAL;
}

void ragged_attention(const Task& task) {
  const View q = by_heads(task.input(0), task.get_int("q_num_heads"));
  const Cache keys({}, task.input(1), task.get_int("kv_num_heads"));
  const Cache values({}, task.input(2), task.get_int("kv_num_heads"));
  const Ints offsets = ints(task.input(3));
  const Ints positions = ints(task.input(4));
  const Index heads = q.shape[1];
  const Index tokens = q.shape[2];
  const Index size = q.shape[3];
  if (offsets[0] != 0 || offsets.back() != tokens || !std::ranges::is_sorted(offsets))
    invalid("the offsets must rise from 0 to the number of tokens");
  const View y = by_heads(task.output(0), heads);
  const double scale = scale_of(task, size);
  task.for_ranges(heads, tokens * size, [&](Index begin, Index end) {
    Reals query(size);
    Reals result(values.size());
    for (Index head = begin; head < end; ++head) {
      const Reals k = keys.head(head / (heads / keys.heads()));
      const Reals v = values.head(head / (heads / keys.heads()));
      for (Index token = 0, sequence = 0; token < tokens; ++token) {
        while (token >= offsets[sequence + 1]) ++sequence;
        const Index first = offsets[sequence];
        const Index length = offsets[sequence + 1] - first;
        if (positions[token] <= (token == first ? -1 : positions[token - 1]))
          invalid("the positions of a sequence must rise, and lie within the masks");
        const Index row = head * tokens + token;
        load(task.input(0), q, row * size, size, query.data());
        RowMask mask(length);
        Reals scores(length);
        for (Index j = 0; j < length; ++j) {
          scores[j] = scale * dot(query.data(), k.data() + (first + j) * size, size);
          fill_ragged_mask(task, {sequence, head, positions[token], positions[first + j]}, j, mask);
        }
        weigh(task, row, mask, scores);
        multiply(scores.data(), v.data() + first * values.size(), result.data(), 1, values.size(),
                 length);
        store(task.output(0), y.at(row * values.size()), values.size(), result.data());
      }
    }
  });
}

/// Turns the first pairs of a head by the angles in one row of the tables.
void rotate(double* head, Value cosines, Value sines, Index row, Index pairs, bool interleaved) {
  for (Index i = 0; i < pairs; ++i) {
    double cos = 0;
    double sin = 0;
    load(cosines, row * cosines.dim(-1) + i, 1, &cos);
    load(sines, row * cosines.dim(-1) + i, 1, &sin);
    double& a = head[interleaved ? 2 * i : i];
    double& b = head[interleaved ? 2 * i + 1 : pairs + i];
    b = sin * std::exchange(a, cos * a - sin * b) + cos * b;
  }
}

/// One row of the batch of a GroupQueryAttention. Tokens go by their position in the sequence.
class GroupQueryRow {
 public:
  enum : size_t { kPastKey = 3, kLastKey = 5, kCos = 7, kSin, kPositions, kBias };

  GroupQueryRow(const Task& task, Index row)
      : task_(task),
        row_(row),
        heads_(task.get_int("num_heads")),
        kv_heads_(task.get_int("kv_num_heads")),
        window_(task.get_int("local_window_size")),
        length_(task.input(0).dim(1)),
        past_(task.input(kPastKey).dim(2)),
        size_(task.input(kPastKey).dim(3)),
        slides_(task.flag("sliding_window_cache")) {
    load(task.input(kLastKey), row, 1, &end_);
    start_ = std::max<Index>(++end_ - length_, 0);
    check_range("seqlens_k + 1", end_, 0, INT32_MAX);
    if (slides_) return;
    check_range("the number of cached tokens", start_, 0, past_);
    check_range("the number of tokens", start_ + length_, 0, task.output(1).dim(2));
  }

  void compute(Index head) const {
    const Index first = window_ > 0 ? std::max<Index>(start_ - window_ + 1, 0) : 0;
    std::vector<Reals> cached[2];
    for (const Index which : {0, 1}) {
      write_present(which, head);
      for (Index at = first; at < start_ + length_; ++at)
        cached[which].push_back(token(which, head, at));
    }
    const Index group = heads_ / kv_heads_;
    for (Index own = head * group; own < (head + 1) * group; ++own) {
      for (Index i = 0; i < length_; ++i) attend(own, i, first, cached[0], cached[1]);
    }
  }

 private:
  /// The position in row 0 of the cache, once it has seen so many tokens.
  Index oldest(Index tokens) const {
    const Index gap = past_ - window_ + 1;
    return slides_ && tokens > past_ ? (tokens - past_ + gap - 1) / gap * gap : 0;
  }

  /// A head of the new query (`part` is 0), key or value.
  Reals fresh(Index part, Index head, Index i) const {
    const bool packed = !task_.input(1);
    const Value from = task_.input(packed ? 0 : part);
    if (packed && part > 0) head += heads_ + (part - 1) * kv_heads_;
    Reals x(size_);
    load(from, (row_ * length_ + i) * from.dim(2) + head * size_, size_, x.data());
    if (part == 2 || !task_.flag("do_rotary")) return x;
    Index position = start_ + i;
    if (const Value given = task_.input(kPositions))
      load(given, View(given).broadcast({from.dim(0), length_}), row_ * length_ + i, 1, &position);
    const Value cosines = task_.input(kCos);
    check_range("position", position, 0, cosines.dim(0) - 1);
    rotate(x.data(), cosines, task_.input(kSin), position, cosines.dim(1),
           task_.flag("rotary_interleaved"));
    for (double& element : x) element = round_to(from.dtype(), element);
    return x;
  }

  /// A key (`which` is 0) or a value. Zeros where there is none.
  Reals token(Index which, Index head, Index position) const {
    if (position >= start_ && position < start_ + length_)
      return fresh(1 + which, head, position - start_);
    Reals x(size_);
    const Index held = position - oldest(start_);
    const Index at = (row_ * kv_heads_ + head) * past_ + held;
    if (held < past_) load(task_.input(kPastKey + which), at * size_, size_, x.data());
    return x;
  }

  void write_present(Index which, Index head) const {
    const Value present = task_.output(1 + which);
    for (Index held = 0; held < present.dim(2); ++held) {
      const Index position = oldest(end_) + held;
      const Reals x = slides_ && position >= end_ ? Reals(size_) : token(which, head, position);
      store(present, ((row_ * kv_heads_ + head) * present.dim(2) + held) * size_, size_, x.data());
    }
  }

  void attend(Index head, Index i, Index first, const std::vector<Reals>& keys,
              const std::vector<Reals>& values) const {
    const Index count = std::ssize(keys);
    RowMask mask(count);
    if (const Value bias = task_.input(kBias)) {
      check_range("the number of tokens", first + count, 0, bias.dim(3));
      const View view = View(bias).broadcast({task_.input(0).dim(0), heads_, length_, bias.dim(3)});
      load(bias, view, ((row_ * heads_ + head) * length_ + i) * bias.dim(3) + first, count,
           mask.added.data());
    }
    const double given = task_.get_float("scale");
    const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(size_));
    const Reals query = fresh(0, head, i);
    Reals scores(count);
    for (Index j = 0; j < count; ++j) {
      const Index age = start_ + i - (first + j);
      mask.kept[j] = age >= 0 && (window_ < 0 || age < window_) ? 1 : 0;
      if (mask.kept[j] == 0) mask.added[j] = -HUGE_VAL;
      scores[j] = scale * dot(query.data(), keys[j].data(), size_);
    }
    weigh(task_, 0, mask, scores);
    Reals result(size_);
    for (Index j = 0; j < count; ++j) {
      for (Index d = 0; d < size_; ++d) result[d] += scores[j] * values[j][d];
    }
    store(task_.output(0), ((row_ * length_ + i) * heads_ + head) * size_, size_, result.data());
  }

  const Task& task_;
  Index row_, heads_, kv_heads_, window_, length_, past_, size_;
  bool slides_;
  Index start_ = 0;  ///< Of the new tokens. A first prompt may be padded past `end_`.
  Index end_ = 0;
};

void group_query_attention(const Task& task) {
  const Index heads = task.get_int("kv_num_heads");
  const Index cost = task.input(0).dim(1) * extent(task.output(1), 2);
  task.for_ranges(task.input(0).dim(0) * heads, cost, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) GroupQueryRow(task, i / heads).compute(i % heads);
  });
}

void rotary_embedding(const Task& task) {
  const View view = by_heads(task.input(0), task.get_int("num_heads"));
  const Index length = view.shape[2];
  const Index size = view.shape[3];
  const Index pairs =
      (task.flag("rotary_embedding_dim") ? task.get_int("rotary_embedding_dim") : size) / 2;
  const bool interleaved = task.flag("interleaved");
  const Value cosines = task.input(1);
  const Value ids = task.input(3);
  const Ints positions = ints(ids);
  for (const Index id : positions) check_range("position", id, 0, cosines.dim(0) - 1);
  check_range("the number of rotated pairs", pairs, 0, std::min(size / 2, cosines.dim(-1)));
  const View tokens =
      View(ids ? shape_of(ids) : dims(cosines, 0, 2)).broadcast({view.shape[0], length});
  task.for_ranges(count(task.input(0)) / size, size, [&](Index begin, Index end) {
    Reals x(size);
    for (Index row = begin; row < end; ++row) {
      const Index token = tokens.at(row / (view.shape[1] * length) * length + row % length);
      load(task.input(0), view.at(row * size), size, x.data());
      rotate(x.data(), cosines, task.input(2), ids ? positions[token] : token, pairs, interleaved);
      store(task.output(0), view.at(row * size), size, x.data());
    }
  });
}

}  // namespace

void add_attention(Kernels& kernels) {
  kernels.add("Attention", attention);
  kernels.add("GroupQueryAttention", group_query_attention);
  kernels.add("RaggedAttention", ragged_attention);
  kernels.add("RotaryEmbedding", rotary_embedding);
}

}  // namespace reference
