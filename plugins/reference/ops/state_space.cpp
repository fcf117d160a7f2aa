// The layers of state-space and linear-attention models, which carry a state between runs.
#include <algorithm>
#include <cmath>

#include "reference/kernels.hpp"
#include "reference/ops/unary.hpp"
#include "reference/product.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

void causal_conv_with_state(const Task& task) {
  const Value x = task.input(0);
  const Index length = x.dim(2);
  const Index taps = task.input(1).dim(2);
  const Index dilation = task.get_int("dilation", 1);
  const Index history = (taps - 1) * dilation;
  const bool activates = task.get_string("activation", "none") != "none";
  const Reals weights = reals(task.input(1));
  const Reals bias = reals_or(task.input(2), x.dim(1), 0);
  task.for_ranges(extent(x, 0, 2), length * taps, [&](Index begin, Index end) {
    Reals samples(history + length);
    Reals result(length);
    for (Index line = begin; line < end; ++line) {
      const Index channel = line % x.dim(1);
      if (task.input(3)) load(task.input(3), line * history, history, samples.data());
      load(x, line * length, length, samples.data() + history);
      for (Index t = 0; t < length; ++t) {
        double sum = bias[channel];
        for (Index j = 0; j < taps; ++j)
          sum += weights[channel * taps + j] * samples[t + j * dilation];
        result[t] = activates ? sum * sigmoid(sum) : sum;
      }
      store(task.output(0), line * length, length, result.data());
      store(task.output(1), line * history, history, samples.data() + length);
    }
  });
}

/// Each value head has a [key size, value size] state, which each token updates and then queries.
class LinearAttention {
 public:
  explicit LinearAttention(const Task& task)
      : task_(task),
        query_heads_(task.get_int("q_num_heads")),
        key_heads_(task.get_int("kv_num_heads")),
        heads_(task.flag("v_num_heads") ? task.get_int("v_num_heads") : key_heads_),
        key_size_(task.input(0).dim(2) / query_heads_),
        value_size_(task.input(2).dim(2) / heads_) {}

  void run() const {
    const Index length = task_.input(0).dim(1);
    const Index size = key_size_ * value_size_;
    task_.for_ranges(task_.input(0).dim(0) * heads_, length * size, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        Reals state(size);
        if (task_.input(3)) load(task_.input(3), i * size, size, state.data());
        for (Index t = 0; t < length; ++t) {
          const Index token = i / heads_ * length + t;
          update(state, token, i % heads_);
          query(state, token, i % heads_);
          store(task_.output(2), (token * heads_ + i % heads_) * size, size, state.data());
        }
        store(task_.output(1), i * size, size, state.data());
      }
    });
  }

 private:
  /// One head's part of a token's row, in an input that has `heads` of them.
  Reals part(size_t input, Index token, Index head, Index heads) const {
    Reals values(task_.input(input).dim(2) / heads);
    const Index size = std::ssize(values);
    load(task_.input(input), (token * heads + head) * size, size, values.data());
    return values;
  }

  Reals recall(const Reals& state, const Reals& key) const {
    Reals value(value_size_);
    multiply(key.data(), state.data(), value.data(), 1, value_size_, key_size_);
    return value;
  }

  void update(Reals& state, Index token, Index head) const {
    const Reals key = part(1, token, head * key_heads_ / heads_, key_heads_);
    Reals value = part(2, token, head, heads_);
    if (task_.input(4)) {
      const Reals decay = part(4, token, head, heads_);
      for (Index i = 0; i < key_size_; ++i) {
        const double factor = std::exp(decay[i % std::ssize(decay)]);
        for (Index j = 0; j < value_size_; ++j) state[i * value_size_ + j] *= factor;
      }
    }
    if (task_.input(5)) {
      const Index rates = task_.input(5).dim(2);
      const double rate = part(5, token, head % rates, rates)[0];
      const Reals known = recall(state, key);
      for (Index j = 0; j < value_size_; ++j) value[j] = rate * (value[j] - known[j]);
    }
    for (Index i = 0; i < key_size_; ++i) {
      for (Index j = 0; j < value_size_; ++j) state[i * value_size_ + j] += key[i] * value[j];
    }
  }

  void query(const Reals& state, Index token, Index head) const {
    const double given = task_.get_float("scale");
    const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(key_size_));
    const Index outputs = std::max(query_heads_, heads_);
    for (Index out = head * outputs / heads_; out < (head + 1) * outputs / heads_; ++out) {
      Reals result = recall(state, part(0, token, out * query_heads_ / outputs, query_heads_));
      for (double& value : result) value *= scale;
      store(task_.output(0), (token * outputs + out) * value_size_, value_size_, result.data());
    }
  }

  const Task& task_;
  Index query_heads_;
  Index key_heads_;
  Index heads_;
  Index key_size_;
  Index value_size_;
};

}  // namespace

void add_state_space(Kernels& kernels) {
  kernels.add("CausalConvWithState", causal_conv_with_state);
  kernels.add("LinearAttention", [](const Task& task) { LinearAttention(task).run(); });
}

}  // namespace reference
