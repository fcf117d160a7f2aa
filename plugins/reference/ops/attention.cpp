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

/// What is added to the scores: -infinity where a query may not see a key.
class Bias {
 public:
  /// `scores` is [batch, heads, queries, keys].
  Bias(const Task& task, const Shape& scores, Index past)
      : mask_(task.input(3)),
        view_(scores),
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

  void fill(Index head, Index query, Reals& bias) const {
    const Index queries = view_.shape[2];
    const Index covered = view_.shape[3];
    const Index valid = lengths_.empty() ? keys_ : lengths_[head / view_.shape[1]];
    const Index position = query + (lengths_.empty() ? past_ : valid - queries);
    const bool boolean = mask_ && mask_.dtype() == DType::boolean;
    if (mask_) load(mask_, view_, (head * queries + query) * covered, covered, bias.data());
    for (Index key = 0; key < keys_; ++key) {
      const bool hidden = key >= std::min(valid, covered) || (boolean && bias[key] == 0) ||
                          (left_ >= 0 && position - key > left_) ||
                          (right_ >= 0 && key - position > right_);
      if (!mask_ || boolean) bias[key] = 0;
      if (hidden) bias[key] = -HUGE_VAL;
    }
  }

 private:
  Value mask_;
  View view_;
  Ints lengths_;
  Index keys_;
  Index past_;
  Index left_;
  Index right_;
};

/// Turns one query's scaled scores into weights, and stores the stage that output 3 asks for.
void weigh(const Task& task, Index row, const Reals& bias, Reals& scores) {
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
    scores[key] = bias[key] == -HUGE_VAL ? bias[key] : scores[key] + bias[key];
  }
  show(2);
  // Rounding to f32 keeps a mask of the lowest f32 uniform over a row that it covers wholly.
  if (task.input(0).dtype() != DType::f64) {
    for (double& score : scores) score = round_to(DType::f32, score);
  }
  const double top = max_of(scores);
  for (double& score : scores) score = top == -HUGE_VAL ? 0 : std::exp(score - top);
  const double sum = sum_of(scores);
  for (double& score : scores) score = sum == 0 ? 0 : score / sum;
  show(3);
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
  const Bias bias(task, {q.shape[0], heads, queries, length}, keys.past_length());
  const double scale = task.attribute("scale") != nullptr
                           ? task.get_float("scale")
                           : 1 / std::sqrt(static_cast<double>(std::max<Index>(size, 1)));
  keys.write(task, task.output(1));
  values.write(task, task.output(2));
  task.for_ranges(q.shape[0] * heads, queries * length, [&](Index begin, Index end) {
    Reals query(size);
    Reals added(length);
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
        bias.fill(head, row % queries, added);
        weigh(task, row, added, scores);
        multiply(scores.data(), v.data(), result.data(), 1, values.size(), length);
        store(task.output(0), y.at(row * values.size()), values.size(), result.data());
      }
    }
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
    Reals cos(pairs);
    Reals sin(pairs);
    for (Index row = begin; row < end; ++row) {
      const Index token = tokens.at(row / (view.shape[1] * length) * length + row % length);
      const Index angles = (ids ? positions[token] : token) * cosines.dim(-1);
      load(cosines, angles, pairs, cos.data());
      load(task.input(2), angles, pairs, sin.data());
      load(task.input(0), view.at(row * size), size, x.data());
      for (Index i = 0; i < pairs; ++i) {
        double& a = x[interleaved ? 2 * i : i];
        double& b = x[interleaved ? 2 * i + 1 : pairs + i];
        b = sin[i] * std::exchange(a, cos[i] * a - sin[i] * b) + cos[i] * b;
      }
      store(task.output(0), view.at(row * size), size, x.data());
    }
  });
}

}  // namespace

void add_attention(Kernels& kernels) {
  kernels.add("Attention", attention);
  kernels.add("RotaryEmbedding", rotary_embedding);
}

}  // namespace reference
