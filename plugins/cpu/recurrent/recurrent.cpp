// RNN, GRU and LSTM. One product gives the inputs' share of the gates for many steps at once, so a
// step has only the hidden state to multiply.
#include "families.hpp"
#include "matmul/dynamic_range.hpp"
#include "recurrent/cell.hpp"
#include "recurrent/weights.hpp"

namespace backplane::cpu {
namespace {

enum Input : size_t { kX, kW, kR, kBias, kLengths, kHidden, kMemory, kPeepholes };

/// Threads that share a step must also pass its state and gates between their caches.
constexpr size_t kProductsWorthSharing = size_t{1} << 17;
constexpr size_t kBandColumns = 2 * kMaxPanel;

struct Sizes {
  size_t steps;
  size_t batch;
  size_t directions;
  size_t hidden;
  size_t width;  ///< Of all the gates.
  bool batch_first;
  bool thread_each = false;     ///< Whether each direction runs on one thread of its own.
  size_t block_steps = 0;       ///< Those whose inputs are multiplied at once.
  size_t direction_floats = 0;  ///< Of scratch memory.
  size_t code_floats = 0;       ///< The part of that for rows as codes.

  /// The row of a sequence in a state, and in Y at one step.
  size_t state_row(size_t direction, size_t sequence) const {
    return batch_first ? (sequence * directions) + direction : (direction * batch) + sequence;
  }
  size_t output_row(size_t step, size_t direction, size_t sequence) const {
    return batch_first ? (((sequence * steps) + step) * directions) + direction
                       : (step * directions * batch) + state_row(direction, sequence);
  }
};

/// Any before it make its weights.
bp::Node last_node(const bp::Call& call) { return call.node(call.num_nodes() - 1); }

/// One direction's run over the sequences.
class Pass {
 public:
  Pass(const bp::Call& call, const Sizes& sizes, const Cell& cell, const RecurrentWeights& weights,
       size_t direction)
      : machine_(machine_of(call)),
        node_(last_node(call)),
        sizes_(sizes),
        cell_(cell),
        weights_(weights),
        direction_(direction),
        lengths_(node_.input(kLengths).data<int32_t>()),
        codes_(call.scratch<float>() + (direction * sizes.direction_floats)),
        hidden_(codes_ + sizes.code_floats),
        memory_(hidden_ + (sizes.batch * sizes.hidden)),
        bias_(memory_ + (sizes.batch * sizes.hidden)),
        gates_(bias_ + (2 * sizes.width)),
        resets_late_(node_.get_int("linear_before_reset") != 0) {}

  static size_t floats(const Sizes& sizes) {
    return sizes.code_floats + (2 * sizes.batch * sizes.hidden) +
           ((2 + (sizes.block_steps * sizes.batch)) * sizes.width);
  }

  void run() {
    read_bias();
    read_state(kHidden, hidden_);
    read_state(kMemory, memory_);
    const bp::Value x = node_.input(kX);
    const Quantization codes = quantization(weights_.input, x.data<float>(), x.size());
    const bool backwards = direction_ == 1 || node_.get_string("direction") == "reverse";
    for (size_t done = 0, count = 0; done < sizes_.steps; done += count) {
      count = std::min(sizes_.block_steps, sizes_.steps - done);
      const size_t first = backwards ? sizes_.steps - done - count : done;
      multiply_inputs(first, count, codes);
      for (size_t i = 0; i < count; ++i) {
        const size_t own = backwards ? count - 1 - i : i;
        turned_ = !turned_;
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
    const auto* given = node_.input(kBias).data<float>();
    if (given == nullptr) return static_cast<void>(std::fill_n(bias_, 2 * width, 0.0F));
    std::copy_n(given + (direction_ * 2 * width), 2 * width, bias_);
    cell_.add(bias_, bias_ + width, resets_late_ ? 2 * sizes_.hidden : width);
  }

  void read_state(size_t input, float* state) const {
    const auto* given = node_.input(input).data<float>();
    const size_t size = sizes_.hidden;
    for (size_t i = 0; i < sizes_.batch; ++i, state += size) {
      given == nullptr ? std::fill_n(state, size, 0.0F)
                       : std::copy_n(given + (sizes_.state_row(direction_, i) * size), size, state);
    }
  }

  /// Outputs past the end of a sequence are zeros.
  void write_row(size_t output, size_t row, const float* state, size_t sequence, bool live) const {
    auto* y = node_.output(output).data<float>();
    const size_t size = sizes_.hidden;
    if (y == nullptr) return;
    live ? std::copy_n(state + (sequence * size), size, y + (row * size))
         : std::fill_n(y + (row * size), size, 0.0F);
  }

  /// How a matrix of integers needs these floats rounded.
  Quantization quantization(const RecurrentMatrix& b, const float* a, size_t count) const {
    return b.scales.empty() ? Quantization() : choose_quantization(machine_, {a, count});
  }

  /// y = a * b + bias, or without a bias, y += a * b. Strides are in floats.
  void multiply_rows(const float* a, size_t count, size_t a_stride, const RecurrentMatrix& b,
                     float* y, size_t y_stride, const float* bias = nullptr,
                     Quantization codes = {}) const {
    Product product{&b.panels, {}};
    product.epilogue.y = y;
    product.epilogue.stride = y_stride;
    product.epilogue.bias = bias;
    product.epilogue.scale = codes.scale;
    if (!b.scales.empty()) product.epilogue.scales = b.scales.data();
    if (bias == nullptr) product.epilogue.residual = y;
    const Rows rows = to_rows(machine_, {a, DType::f32, count, b.panels.depth, a_stride, 1},
                              b.panels.arithmetic(), codes_, codes.scale, codes.zero_point);
    const bool alone =
        sizes_.thread_each || count * b.panels.steps() * b.panels.columns < kProductsWorthSharing;
    if (count > kTileRows || b.panels.expands()) {
      return (alone ? multiply_here : multiply)(machine_, rows, {&product, 1});
    }
    const size_t bands = ceil_div(b.panels.columns, kBandColumns);
    machine_.parallel_ranges(bands, alone ? bands : 1, [&](size_t first, size_t last, size_t) {
      for (size_t i = first; i < last; ++i) {
        multiply_band(rows, product, (turned_ ? first + last - 1 - i : i) * kBandColumns);
      }
    });
  }

  void multiply_band(const Rows& rows, Product product, size_t column) const {
    const size_t width = tile_kernels(machine_).panel;
    const Panels band = product.b->some(column / width, (column + kBandColumns) / width, width);
    Epilogue& epilogue = product.epilogue;
    product.b = &band;
    epilogue.y = static_cast<float*>(epilogue.y) + column;
    if (epilogue.residual != nullptr) epilogue.residual = epilogue.y;
    if (epilogue.bias != nullptr) epilogue.bias += column;
    if (epilogue.scales != nullptr) epilogue.scales += column;
    multiply_here(machine_, rows, {&product, 1});
  }

  /// Leaves the gates as [step][sequence][gate].
  void multiply_inputs(size_t first, size_t count, Quantization codes) const {
    const auto* x = node_.input(kX).data<float>();
    const size_t depth = weights_.input.panels.depth;
    const size_t batch = sizes_.batch;
    const size_t width = sizes_.width;
    if (!sizes_.batch_first) {
      return multiply_rows(x + (first * batch * depth), count * batch, depth, weights_.input,
                           gates_, width, bias_, codes);
    }
    for (size_t i = 0; i < batch; ++i) {
      multiply_rows(x + (((i * sizes_.steps) + first) * depth), count, depth, weights_.input,
                    gates_ + (i * width), batch * width, bias_, codes);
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
    const bool gru = weights_.candidate.panels.columns != 0;
    const auto* peepholes = node_.input(kPeepholes).data<float>();
    if (peepholes != nullptr) peepholes += direction_ * 3 * size;
    multiply_rows(hidden_, sizes_.batch, size, weights_.recurrent, gates, sizes_.width, nullptr,
                  quantization(weights_.recurrent, hidden_, sizes_.batch * size));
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

  const Machine& machine_;
  bp::Node node_;
  const Sizes& sizes_;
  const Cell& cell_;
  const RecurrentWeights& weights_;
  size_t direction_;
  const int32_t* lengths_;
  float* codes_;
  float* hidden_;
  float* memory_;
  float* bias_;
  float* gates_;
  bool resets_late_;
  /// Every other step reads the weights from their end, where the cache still has them.
  bool turned_ = false;
};

class Recurrent {
 public:
  static void check(bp::Call& call) {
    static_cast<void>(Cell(machine_of(call), last_node(call), directions(last_node(call)) - 1));
  }

  explicit Recurrent(bp::Call& call) {
    const bp::Node node = last_node(call);
    for (size_t direction = 0; direction < directions(node); ++direction) {
      cells_.emplace_back(machine_of(call), node, direction);
    }
    call.num_nodes() == 1 ? pack_floats(call) : pack_codes(call);
  }

  Sizes specialize(bp::Call& call) const {
    // Enough rows to pay for reading the weights, and few enough for their gates to stay cached.
    constexpr size_t kBlockRows = 96;
    const bp::Node node = last_node(call);
    const bp::Value x = node.input(kX);
    const bp::Value r = node.input(kR);
    if (x.size() == 0 || r.size() == 0) bp::refuse("the input or the state is empty");
    const bool batch_first = node.get_int("layout") != 0;
    const auto size = [](bp::Value value, int axis) -> size_t { return value.dim(axis); };
    Sizes sizes{size(x, batch_first ? 1 : 0),
                size(x, batch_first ? 0 : 1),
                size(r, 0),
                size(r, 2),
                size(r, 1),
                batch_first};
    // A thread for each direction never waits for the other. More threads share each product.
    sizes.thread_each = sizes.directions == 2 && machine_of(call).workers() < 4;
    sizes.block_steps = std::min(sizes.steps, ceil_div(kBlockRows, batch_first ? 1 : sizes.batch));
    if (call.num_nodes() > 1) {
      const Matrix rows = Matrix::dense(nullptr, DType::f32, sizes.block_steps * sizes.batch,
                                        std::max(size(x, 2), sizes.hidden));
      sizes.code_floats = round_up(rows_bytes(rows, Arithmetic::int16), kCacheLine) / sizeof(float);
    }
    sizes.direction_floats = round_up(Pass::floats(sizes), 32);
    call.reserve_scratch(sizes.directions * sizes.direction_floats * sizeof(float));
    return sizes;
  }

  void run(bp::Call& call, const Sizes& sizes) const {
    for (const int64_t length : ints_in(last_node(call).input(kLengths))) {
      if (length < 0 || static_cast<size_t>(length) > sizes.steps) {
        bp::invalid("sequence length " + std::to_string(length) + " is outside [0, " +
                    std::to_string(sizes.steps) + "]");
      }
    }
    const auto run_direction = [&](size_t direction, size_t) {
      const auto unpacked = [&] {
        return float_weights(machine_of(call), call, direction, call.input(kW).data(),
                             call.input(kR).data(), false);
      };
      if (packed_.empty()) return Pass(call, sizes, cells_[direction], unpacked(), direction).run();
      Pass(call, sizes, cells_[direction], packed_[direction], direction).run();
    };
    if (sizes.thread_each) return call.parallel_for(sizes.directions, run_direction);
    for (size_t direction = 0; direction < sizes.directions; ++direction)
      run_direction(direction, 0);
  }

 private:
  static size_t directions(const bp::Node& node) {
    return node.get_string("direction") == "bidirectional" ? 2 : 1;
  }

  void pack_floats(const bp::Call& call) {
    const void* w = call.constant(call.input(kW));
    const void* r = call.constant(call.input(kR));
    if (w == nullptr || r == nullptr || call.input(kW).size() == 0) return;
    for (size_t direction = 0; direction < cells_.size(); ++direction) {
      packed_.push_back(float_weights(machine_of(call), call, direction, w, r, true));
    }
    for (const size_t input : {kW, kR}) Matcher(call).packed(call.input(input));
  }

  void pack_codes(const bp::Call& call) {
    const Matcher matcher(call);
    const Quantized w = coded_weights(matcher, last_node(call).input(kW)).value();
    const Quantized r = coded_weights(matcher, last_node(call).input(kR)).value();
    for (size_t direction = 0; direction < cells_.size(); ++direction) {
      packed_.push_back(
          {pack_coded_weights(call, w, direction), pack_coded_weights(call, r, direction), {}});
    }
    for (const bp::Value codes : {w.value, r.value}) matcher.packed(codes);
  }

  std::vector<Cell> cells_;
  std::vector<RecurrentWeights> packed_;  ///< Empty unless both W and R are constant.
};

}  // namespace

void declare_recurrent(bp::Plugin& plugin) {
  for (const char* op : {"GRU", "LSTM", "RNN"}) plugin.op<Recurrent>(op, {DType::f32});
}

void group_recurrent(Matcher& matcher) {
  constexpr int64_t kInt8Accuracy = 4;
  // With a smaller state, rounding it at each step takes longer than the product saves.
  constexpr int64_t kSmallestState = 32;
  for (int32_t index = 0; index < matcher.num_nodes(); ++index) {
    const bp::Node node = matcher.node(index);
    if (matcher.is(index, "LSTM") && node.get_int("accuracy_level") == kInt8Accuracy &&
        node.input(kR).dim(2) >= kSmallestState && coded_weights(matcher, node.input(kW)) &&
        coded_weights(matcher, node.input(kR))) {
      matcher.propose<Recurrent>(
          {matcher.producer(node.input(kW)), matcher.producer(node.input(kR)), index});
    }
  }
}

}  // namespace backplane::cpu
