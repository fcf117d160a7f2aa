// RNN, GRU and LSTM. One product gives the inputs' share of the gates for many steps at once, so a
// step has only the hidden state to multiply.
#include "families.hpp"
#include "matmul/gemm.hpp"
#include "recurrent/cell.hpp"

namespace backplane::cpu {
namespace {

enum Input : size_t { kX, kW, kR, kBias, kLengths, kHidden, kMemory, kPeepholes };

/// Threads that share a step must also pass its state and gates between their caches.
constexpr size_t kProductsWorthSharing = size_t{1} << 17;

/// Those of one direction.
struct Weights {
  Panels input;
  Panels recurrent;
  /// A GRU's candidate takes the hidden state through the reset gate, so it is no part of
  /// `recurrent`.
  Panels candidate;
};

struct Sizes {
  size_t steps;
  size_t batch;
  size_t directions;
  size_t hidden;
  size_t width;  ///< Of all the gates.
  bool batch_first;
  size_t block_steps = 0;       ///< Those whose inputs are multiplied at once.
  size_t direction_floats = 0;  ///< Of scratch memory.

  /// The row of a sequence in a state, and in Y at one step.
  size_t state_row(size_t direction, size_t sequence) const {
    return batch_first ? (sequence * directions) + direction : (direction * batch) + sequence;
  }
  size_t output_row(size_t step, size_t direction, size_t sequence) const {
    return batch_first ? (((sequence * steps) + step) * directions) + direction
                       : (step * directions * batch) + state_row(direction, sequence);
  }
};

/// Packs a direction's weights, or else reads them where they lie.
Weights weights_of(const bp::Call& call, size_t direction, const void* w, const void* r,
                   bool packs) {
  const auto some = [&](size_t input, const void* data, size_t first, size_t count) {
    const bp::Value value = call.input(input);
    first += direction * value.dim(1);
    const Matrix all = Matrix::dense(data, DType::f32, value.dim(0) * value.dim(1), value.dim(2));
    const Matrix b = all.block(first, 0, count, all.columns).transposed();
    if (!packs) return unpacked(b);
    std::string key = "recurrent";
    for (const size_t part : {size_t{value.raw().constant_id}, first, count, all.columns}) {
      key += " " + std::to_string(part);
    }
    return pack_floats(machine_of(call), b, Format::f32, key);
  };
  const size_t width = call.input(kR).dim(1);
  const size_t apart = call.op() == "GRU" ? width / 3 : 0;
  return {some(kW, w, 0, width), some(kR, r, 0, width - apart),
          apart == 0 ? Panels() : some(kR, r, width - apart, apart)};
}

/// One direction's run over the sequences.
class Pass {
 public:
  Pass(const bp::Call& call, const Sizes& sizes, const Cell& cell, const Weights& weights,
       size_t direction)
      : call_(call),
        sizes_(sizes),
        cell_(cell),
        weights_(weights),
        direction_(direction),
        lengths_(call.input(kLengths).data<int32_t>()),
        hidden_(call.scratch<float>() + (direction * sizes.direction_floats)),
        memory_(hidden_ + (sizes.batch * sizes.hidden)),
        bias_(memory_ + (sizes.batch * sizes.hidden)),
        gates_(bias_ + (2 * sizes.width)),
        resets_late_(call.get_int("linear_before_reset") != 0) {}

  static size_t floats(const Sizes& sizes) {
    return (2 * sizes.batch * sizes.hidden) +
           ((2 + (sizes.block_steps * sizes.batch)) * sizes.width);
  }

  void run() const {
    read_bias();
    read_state(kHidden, hidden_);
    read_state(kMemory, memory_);
    const bool backwards = direction_ == 1 || call_.get_string("direction") == "reverse";
    for (size_t done = 0, count = 0; done < sizes_.steps; done += count) {
      count = std::min(sizes_.block_steps, sizes_.steps - done);
      const size_t first = backwards ? sizes_.steps - done - count : done;
      multiply_inputs(first, count);
      for (size_t i = 0; i < count; ++i) {
        const size_t own = backwards ? count - 1 - i : i;
        advance(first + own, gates_ + (own * sizes_.batch * sizes_.width));
      }
    }
    for (size_t i = 0; i < sizes_.batch; ++i) {
      write_row(1, sizes_.state_row(direction_, i), hidden_, i, is_live(i, 0));
      write_row(2, sizes_.state_row(direction_, i), memory_, i, is_live(i, 0));
    }
  }

 private:
  bool is_live(size_t sequence, size_t step) const {
    return step < (lengths_ == nullptr ? sizes_.steps : static_cast<size_t>(lengths_[sequence]));
  }

  /// The inputs' product takes both biases, but for one that a GRU's reset gate multiplies.
  void read_bias() const {
    const size_t width = sizes_.width;
    const auto* given = call_.input(kBias).data<float>();
    if (given == nullptr) return static_cast<void>(std::fill_n(bias_, 2 * width, 0.0F));
    std::copy_n(given + (direction_ * 2 * width), 2 * width, bias_);
    cell_.add(bias_, bias_ + width, resets_late_ ? 2 * sizes_.hidden : width);
  }

  void read_state(size_t input, float* state) const {
    const auto* given = call_.input(input).data<float>();
    const size_t size = sizes_.hidden;
    for (size_t i = 0; i < sizes_.batch; ++i, state += size) {
      given == nullptr ? std::fill_n(state, size, 0.0F)
                       : std::copy_n(given + (sizes_.state_row(direction_, i) * size), size, state);
    }
  }

  /// Outputs past the end of a sequence are zeros.
  void write_row(size_t output, size_t row, const float* state, size_t sequence, bool live) const {
    auto* y = call_.output(output).data<float>();
    const size_t size = sizes_.hidden;
    if (y == nullptr) return;
    live ? std::copy_n(state + (sequence * size), size, y + (row * size))
         : std::fill_n(y + (row * size), size, 0.0F);
  }

  /// y = a * b + bias, or without a bias, y += a * b. Strides are in floats.
  void multiply_rows(const float* a, size_t count, size_t a_stride, const Panels& b, float* y,
                     size_t y_stride, const float* bias = nullptr) const {
    Product product{&b, {}};
    product.epilogue.y = y;
    product.epilogue.stride = y_stride;
    product.epilogue.bias = bias;
    if (bias == nullptr) product.epilogue.residual = y;
    const bool small = count * b.depth * b.columns < kProductsWorthSharing;
    (small ? multiply_here : multiply)(machine_of(call_), {a, count, a_stride * sizeof(float)},
                                       {&product, 1});
  }

  /// Leaves the gates as [step][sequence][gate].
  void multiply_inputs(size_t first, size_t count) const {
    const auto* x = call_.input(kX).data<float>();
    const size_t depth = weights_.input.depth;
    const size_t batch = sizes_.batch;
    const size_t width = sizes_.width;
    if (!sizes_.batch_first) {
      return multiply_rows(x + (first * batch * depth), count * batch, depth, weights_.input,
                           gates_, width, bias_);
    }
    for (size_t i = 0; i < batch; ++i) {
      multiply_rows(x + (((i * sizes_.steps) + first) * depth), count, depth, weights_.input,
                    gates_ + (i * width), batch * width, bias_);
    }
  }

  /// Gives the candidates of a GRU their share of the hidden state. A GRU has no memory, so that
  /// is free to hold a product.
  void reset(float* gates) const {
    const size_t size = sizes_.hidden;
    const size_t width = sizes_.width;
    if (resets_late_) {
      multiply_rows(hidden_, sizes_.batch, size, weights_.candidate, memory_, size,
                    bias_ + width + (2 * size));
    }
    for (size_t i = 0; i < sizes_.batch; ++i) {
      float* own = gates + (i * width);
      cell_.gru_reset(size, own, (resets_late_ ? memory_ : hidden_) + (i * size));
      if (resets_late_) cell_.add(own + (2 * size), own + size, size);
    }
    if (resets_late_) return;
    multiply_rows(gates + size, sizes_.batch, width, weights_.candidate, gates + (2 * size), width);
  }

  void advance(size_t step, float* gates) const {
    const size_t size = sizes_.hidden;
    const bool gru = weights_.candidate.columns != 0;
    const auto* peepholes = call_.input(kPeepholes).data<float>();
    if (peepholes != nullptr) peepholes += direction_ * 3 * size;
    multiply_rows(hidden_, sizes_.batch, size, weights_.recurrent, gates, sizes_.width);
    if (gru) reset(gates);
    for (size_t i = 0; i < sizes_.batch; ++i, gates += sizes_.width) {
      const bool live = is_live(i, step);
      float* hidden = hidden_ + (i * size);
      if (live && gru) {
        cell_.gru_update(size, gates, hidden);
      } else if (live && sizes_.width == size) {
        cell_.rnn(size, gates, hidden);
      } else if (live) {
        cell_.lstm(size, gates, peepholes, hidden, memory_ + (i * size));
      }
      write_row(0, sizes_.output_row(step, direction_, i), hidden_, i, live);
    }
  }

  const bp::Call& call_;
  const Sizes& sizes_;
  const Cell& cell_;
  const Weights& weights_;
  size_t direction_;
  const int32_t* lengths_;
  float* hidden_;
  float* memory_;
  float* bias_;
  float* gates_;
  bool resets_late_;
};

class Recurrent {
 public:
  static void check(bp::Call& call) { static_cast<void>(Cell(call, directions(call) - 1)); }

  explicit Recurrent(bp::Call& call) {
    const void* w = call.constant(call.input(kW));
    const void* r = call.constant(call.input(kR));
    const bool packs = w != nullptr && r != nullptr && call.input(kW).size() != 0;
    for (size_t direction = 0; direction < directions(call); ++direction) {
      cells_.emplace_back(call, direction);
      if (packs) packed_.push_back(weights_of(call, direction, w, r, true));
    }
    for (const size_t input : {kW, kR}) {
      size_t uses = 0;
      for (size_t i = 0; i < call.num_inputs(); ++i) uses += call.input(i) == call.input(input);
      if (packs && uses == 1) call.packed(call.input(input));
    }
  }

  Sizes specialize(bp::Call& call) const {
    // Enough rows to pay for reading the weights, and few enough for their gates to stay cached.
    constexpr size_t kBlockRows = 96;
    const bp::Value x = call.input(kX);
    const bp::Value r = call.input(kR);
    if (x.size() == 0 || r.size() == 0) bp::refuse("the input or the state is empty");
    const bool batch_first = call.get_int("layout") != 0;
    const auto size = [](bp::Value value, int axis) -> size_t { return value.dim(axis); };
    Sizes sizes{size(x, batch_first ? 1 : 0),
                size(x, batch_first ? 0 : 1),
                size(r, 0),
                size(r, 2),
                size(r, 1),
                batch_first};
    sizes.block_steps = std::min(sizes.steps, ceil_div(kBlockRows, batch_first ? 1 : sizes.batch));
    sizes.direction_floats = round_up(Pass::floats(sizes), 32);
    call.reserve_scratch(sizes.directions * sizes.direction_floats * sizeof(float));
    return sizes;
  }

  void run(bp::Call& call, const Sizes& sizes) const {
    for (const int32_t length : call.input<int32_t>(kLengths)) {
      if (length < 0 || static_cast<size_t>(length) > sizes.steps) {
        bp::invalid("sequence length " + std::to_string(length) + " is outside [0, " +
                    std::to_string(sizes.steps) + "]");
      }
    }
    const auto run_direction = [&](size_t direction, size_t) {
      const Weights weights = packed_.empty() ? weights_of(call, direction, call.input(kW).data(),
                                                           call.input(kR).data(), false)
                                              : packed_[direction];
      Pass(call, sizes, cells_[direction], weights, direction).run();
    };
    // A thread for each direction never waits for the other. More threads share each product.
    if (sizes.directions == 2 && machine_of(call).workers() < 4) {
      return call.parallel_for(sizes.directions, run_direction);
    }
    for (size_t direction = 0; direction < sizes.directions; ++direction)
      run_direction(direction, 0);
  }

 private:
  static size_t directions(const bp::Call& call) {
    return call.get_string("direction") == "bidirectional" ? 2 : 1;
  }

  std::vector<Cell> cells_;
  std::vector<Weights> packed_;  ///< Empty unless both W and R are constant.
};

}  // namespace

void declare_recurrent(bp::Plugin& plugin) {
  for (const char* op : {"GRU", "LSTM", "RNN"}) plugin.op<Recurrent>(op, {DType::f32});
}

}  // namespace backplane::cpu
