// MaxPool, AveragePool and LpPool, and GlobalAveragePool on codes.
#include "families.hpp"
#include "reduce/wide_pool.hpp"

namespace backplane::cpu {
namespace {

/// One node; or a MaxPool between quantizers that cancel, which then runs on the codes.
struct Pool {
  static bp::Node pool_of(const bp::Call& call) { return call.node(call.num_nodes() / 2); }

  static void check(bp::Call& call) {
    check_window(pool_of(call));
    if (pool_of(call).output(1)) bp::refuse("it needs the indices");
    if (const int64_t p = call.get_int("p", 1); p != 1 && p != 2) bp::refuse("p is not 1 or 2");
  }

  static Pooling::Kind kind_of(bp::Node node) {
    using Kind = Pooling::Kind;
    if (node.op() == "MaxPool") return Kind::max;
    if (node.op() == "LpPool") return node.get_int("p") == 1 ? Kind::l1 : Kind::l2;
    return node.get_int("count_include_pad") != 0 ? Kind::average_with_padding : Kind::average;
  }

  Pooling specialize(bp::Call& call) const {
    const bp::Node node = pool_of(call);
    const Pooling pooling{window_of(node), kind_of(node), call.input(0).dtype()};
    if (is_wide(pooling)) {
      call.reserve_scratch(wide_pool_scratch_bytes(machine_of(call), pooling.window));
    }
    return pooling;
  }

  void run(bp::Call& call, const Pooling& pooling) const {
    const Machine& machine = machine_of(call);
    const Window& window = pooling.window;
    void* y = call.node(call.num_nodes() - 1).output(0).data();
    if (is_wide(pooling)) {
      return wide_pool(machine, pooling, call.input(0).data<float>(), static_cast<float*>(y),
                       call.scratch<float>());
    }
    const size_t grain = 2 * grain_for(window.width().out * window.channels * window.taps());
    machine.parallel_ranges(window.lines(), grain, [&](size_t begin, size_t end, size_t) {
      pool_lines(machine, pooling, call.input(0).data(), y, begin, end);
    });
  }
};

/// DequantizeLinear, then GlobalAveragePool with the channels last.
class AverageOfCodes {
 public:
  explicit AverageOfCodes(bp::Call& call)
      : flip_(call.input(0).dtype() == DType::i8 ? 128 : 0),
        coding_(per_tensor(Matcher(call), quantized_input(call)).value()) {}

  void run(bp::Call& call) const {
    const bp::Value x = call.input(0);
    const size_t channels = x.dim(-1);
    const size_t pixels = elements_in(x, 1, x.rank() - 1);
    const size_t bands = ceil_div(channels, kBand);
    auto* const y = call.node(1).output(0).data<float>();
    const auto average = [&](size_t item, size_t end, size_t) {
      for (; item < end; ++item) {
        const size_t image = item / bands;
        const size_t first = item % bands * kBand;
        const size_t count = std::min(kBand, channels - first);
        const auto sums = sum_band(x.data<uint8_t>() + (image * pixels * channels) + first, pixels,
                                   channels, count);
        for (size_t i = 0; i < count; ++i) {
          const double mean = static_cast<double>(sums[i]) / static_cast<double>(pixels);
          y[(image * channels) + first + i] =
              static_cast<float>((mean - flip_ - coding_.second) * coding_.first);
        }
      }
    };
    machine_of(call).parallel_ranges(x.dim(0) * bands, grain_for(pixels * kBand / 8), average);
  }

 private:
  static constexpr size_t kBand = 64;
  static constexpr size_t kVector = 16;
  /// So many bytes add up within 16 bits.
  static constexpr size_t kRun = 256;

  std::array<uint64_t, kBand> sum_band(const uint8_t* x, size_t pixels, size_t stride,
                                       size_t count) const {
    std::array<uint64_t, kBand> totals{};
    const uint8_t flip = flip_;
    for (size_t done = 0; done < pixels; done += kRun) {
      const size_t rows = std::min(kRun, pixels - done);
      for (size_t first = 0; first < count; first += kVector) {
        const size_t lanes = std::min(kVector, count - first);
        std::array<uint16_t, kVector> sums{};
        const auto add_rows = [&](auto width) {
          const uint8_t* row = x + (done * stride) + first;
          for (size_t left = rows; left != 0; --left, row += stride) {
            for (size_t i = 0; i < width; ++i) sums[i] += static_cast<uint8_t>(row[i] ^ flip);
          }
        };
        lanes == kVector ? add_rows(std::integral_constant<size_t, kVector>()) : add_rows(lanes);
        for (size_t i = 0; i < lanes; ++i) totals[first + i] += sums[i];
      }
    }
    return totals;
  }

  uint8_t flip_;                  ///< Makes a code unsigned.
  std::pair<float, int> coding_;  ///< The scale and the zero point.
};

}  // namespace

void declare_pools(bp::Plugin& plugin, const Machine& machine) {
  plugin.op<Pool>("MaxPool", machine.product_dtypes() | bp::kByteDTypes).channels_last();
  plugin.op<Pool>("AveragePool", machine.product_dtypes()).channels_last();
  plugin.op<Pool>("LpPool", {DType::f32}).channels_last();
}

void group_quantized_pools(Matcher& matcher) {
  for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
    const bool averages =
        matcher.is(node, "GlobalAveragePool") && matcher.node(node).channels_last();
    if (!averages && !matcher.is(node, "MaxPool")) continue;
    Chain chain = matcher.start(node);
    const auto x = take_dequantize(matcher, matcher.node(node).input(0), chain.nodes);
    if (averages) {
      if (x) matcher.propose<AverageOfCodes>(chain.nodes);
      continue;
    }
    const auto y = take_quantize(matcher, chain);
    if (x && y && chain.nodes.size() == 3 && x->value.dtype() == y->value.dtype() &&
        per_tensor(matcher, *x) == per_tensor(matcher, *y)) {
      matcher.propose<Pool>(chain.nodes);
    }
  }
}

}  // namespace backplane::cpu
