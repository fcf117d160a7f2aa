// A plugin with the mistakes that authors make, for `check` and `compare` to find. The option
// faulty.mistake picks one. Without it, every kernel is right.
#include <unistd.h>

#include <algorithm>
#include <backplane/plugin.hpp>
#include <bit>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace {

namespace bp = backplane::plugin;

struct Mistake {
  explicit Mistake(std::string chosen) : name(std::move(chosen)) {}
  ~Mistake() {
    if (name == "crash-on-close" && ran) std::abort();
  }

  std::string name;
  std::atomic<bool> ran = false;
};

bool makes(const bp::Call& call, const char* mistake) {
  return call.state<Mistake>().name == mistake;
}

void relu(bp::Call& call) {
  const auto x = call.input<float>(0);
  const auto y = call.output<float>(0);
  call.state<Mistake>().ran = true;
  if (makes(call, "prints")) std::puts("a plugin's own chatter");
  if (makes(call, "exits") && x.size() == 1) _exit(0);
  while (makes(call, "hangs") && x.size() == 1) pause();
  if (makes(call, "clears-output-first")) std::fill(y.begin(), y.end(), 0.0F);
  for (size_t i = 0; i < x.size(); ++i) {
    if (makes(call, "leaves-zeros-unwritten") && x[i] < 0) continue;
    y[i] = makes(call, "drops-nan") ? std::fmax(x[i], 0.0F) : std::max(x[i], 0.0F);
  }
  // As an aligned vector load would.
  if (makes(call, "assumes-alignment") && std::bit_cast<uintptr_t>(x.data()) % 16 != 0)
    std::raise(SIGSEGV);
  if (makes(call, "writes-past-the-end")) *y.end() = 0;
  if (makes(call, "writes-to-input")) call.input(0).data<float>()[0] = 77;
}

/// Keeps the ten bits of mantissa that TF32 has.
float to_tf32(float value) {
  constexpr uint32_t kDropped = 1U << 13U;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + (kDropped / 2)) & -kDropped);
}

/// Matrix by matrix, alone or in a group with a Relu, which it forgets.
struct MatMul {
  static void check(bp::Call& call) {
    if (call.input(0).rank() != 2 || call.input(1).rank() != 2) bp::refuse("only matrices");
  }

  void run(bp::Call& call) const {
    const auto a = call.input<float>(0);
    const auto b = call.input<float>(1);
    const bp::Value y = call.node(call.num_nodes() - 1).output(0);
    const size_t depth = call.input(1).dim(0);
    const size_t columns = call.input(1).dim(1);
    const bool tf32 = makes(call, "computes-in-tf32");
    for (size_t i = 0; i < y.size(); ++i) {
      float sum = 0;
      for (size_t k = 0; k < depth; ++k) {
        const float left = a[(i / columns * depth) + k];
        const float right = b[(k * columns) + (i % columns)];
        sum += tf32 ? to_tf32(left) * to_tf32(right) : left * right;
      }
      y.data<float>()[i] = sum;
    }
  }
};

void group_with_relu(bp::Call& call) {
  for (int32_t n = 0; n + 1 < static_cast<int32_t>(call.num_nodes()); ++n) {
    const bp::Value product = call.node(n).output(0);
    if (call.node(n).op() == "MatMul" && !product.is_output() && call.node(n + 1).op() == "Relu" &&
        call.node(n + 1).input(0) == product) {
      call.propose<MatMul>({n, n + 1});
    }
  }
}

/// 2-D, with one group and explicit pads.
struct Conv {
  static void check(bp::Call& call) {
    if (call.input(0).rank() != 4 || call.get_int("group") != 1 ||
        call.get_string("auto_pad") != "NOTSET") {
      bp::refuse("only plain 2-D convolutions");
    }
  }

  /// The input position that one tap of the kernel reads along an axis.
  static int64_t source(const bp::Call& call, size_t axis, int64_t position, int64_t tap) {
    const auto at = [&](const char* name, int64_t absent) {
      return call.get_ints(name).empty() ? absent : call.get_ints(name)[axis];
    };
    const int64_t dilation = makes(call, "ignores-dilations") ? 1 : at("dilations", 1);
    return (position * at("strides", 1)) - at("pads", 0) + (tap * dilation);
  }

  static void add_tap(bp::Call& call, int64_t row, int64_t column, int64_t tap_row,
                      int64_t tap_column) {
    const auto xs = call.input(0).shape();
    const auto ws = call.input(1).shape();
    const auto ys = call.output(0).shape();
    const int64_t r = source(call, 0, row, tap_row);
    const int64_t c = source(call, 1, column, tap_column);
    if (r < 0 || r >= xs[2] || c < 0 || c >= xs[3]) return;
    const float* x = call.input(0).data<float>() + (r * xs[3]) + c;
    const float* w = call.input(1).data<float>() + (tap_row * ws[3]) + tap_column;
    float* y = call.output(0).data<float>() + (row * ys[3]) + column;
    for (int64_t plane = 0; plane < ys[0] * ys[1]; ++plane) {
      for (int64_t channel = 0; channel < xs[1]; ++channel) {
        y[plane * ys[2] * ys[3]] += x[((plane / ys[1] * xs[1]) + channel) * xs[2] * xs[3]] *
                                    w[((plane % ys[1] * xs[1]) + channel) * ws[2] * ws[3]];
      }
    }
  }

  void run(bp::Call& call) const {
    const auto y = call.output<float>(0);
    const auto bias = call.input<float>(2);
    const int64_t width = call.output(0).dim(3);
    const int64_t pixels = call.output(0).dim(2) * width;
    const int64_t tap_width = call.input(1).dim(3);
    for (size_t i = 0; i < y.size(); ++i) y[i] = bias.empty() ? 0 : bias[i / pixels % bias.size()];
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      for (int64_t tap = 0; tap < call.input(1).dim(2) * tap_width; ++tap) {
        add_tap(call, pixel / width, pixel % width, tap / tap_width, tap % tap_width);
      }
    }
  }
};

/// Accepts the node while planning, and turns it down once it sees the shapes.
struct LateRefusal {
  int specialize(bp::Call& /*call*/) const { bp::refuse("no shape suits it"); }
  void run(bp::Call& /*call*/, int /*plan*/) const {}
};

}  // namespace

BACKPLANE_PLUGIN("faulty", "1.0", plugin) {
  const std::string mistake = plugin.state<Mistake>(plugin.option("mistake")).name;
  const bp::DTypes f32 = {bp::DType::f32};
  if (mistake == "crash-on-load") std::abort();
  if (mistake == "declares-nothing") return;
  if (mistake == "refuses-everything") {
    plugin.op<LateRefusal>("Relu", f32);
    return;
  }
  bp::Op& row = plugin.op("Relu", f32, relu);
  if (mistake != "leaves-zeros-unwritten") row.overwrites(0);
  if (mistake == "mistypes-an-op") plugin.op("SoftMax", f32, relu);
  if (mistake == "names-onnxs-domain") plugin.op("Abs", f32, relu).domain("ai.onnx");
  plugin.op<MatMul>("MatMul", f32);
  plugin.op<Conv>("Conv", f32);
  if (mistake == "fusion-forgets-relu") plugin.group(group_with_relu);
}
