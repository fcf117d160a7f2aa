// A plugin with the mistakes that authors make, for `check` and `compare` to find. The option
// faulty.mistake picks one. Without it, every kernel is right. faulty.kind picks what the plugin
// has besides Relu, MatMul and Conv: `fusions`, the same as `claims` without their ops, a
// `concurrent` device, or a device with `memory` of its own, which a `silent` one does not report.
#include "faulty.hpp"

#include <algorithm>
#include <backplane/kit/tensor.hpp>
#include <bit>
#include <cfenv>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <map>

namespace faulty {
namespace {

constexpr size_t kMemoryBytes = size_t{1} << 30U;

/// The heap stands in for its memory.
class Chip : public bp::Device {
 public:
  Chip(const Mistake& mistake, bool reports) : mistake_(mistake), reports_(reports) {
    mistake.hang_if("hangs-on-open");
  }

  void* alloc(size_t bytes) override {
    if (bytes > kMemoryBytes - used_) throw bp::Error(BP_OUT_OF_MEMORY, "the chip is full");
    std::vector<char> block(bytes);
    used_ += bytes;
    void* buffer = block.data();
    blocks_[buffer] = std::move(block);
    return buffer;
  }
  void free(void* buffer) noexcept override {
    if (mistake_.name == "never-frees") return;
    used_ -= blocks_[buffer].size();
    blocks_.erase(buffer);
  }
  void copy(void* /*queue*/, const bp_address& to, const bp_address& from, size_t bytes) override {
    std::memcpy(static_cast<char*>(to.buffer) + to.offset,
                static_cast<char*>(from.buffer) + from.offset, bytes);
  }
  uint64_t available() override { return reports_ ? kMemoryBytes - used_ : Device::available(); }

 private:
  const Mistake& mistake_;
  bool reports_;
  size_t used_ = 0;
  std::map<void*, std::vector<char>> blocks_;
};

void declare_device(bp::Plugin& plugin, const Mistake& mistake, const std::string& kind) {
  bp::DeviceInfo info{"faulty-0", "", {bp::DType::f32}};
  if (kind == "concurrent") info.traits = BP_DEVICE_HOST_MEMORY | BP_DEVICE_CONCURRENT;
  plugin.devices(
      [&mistake, info] {
        mistake.hang_if("hangs-on-listing");
        return std::vector{info};
      },
      [&mistake, kind](const bp_device_info&) {
        return std::make_unique<Chip>(mistake, kind == "memory");
      });
}

/// The mistakes that leave a result right.
void misbehave(bp::Call& call) {
  const auto x = call.input<float>(0);
  if (makes(call, "reads-past-the-end"))
    static_cast<void>(+*static_cast<const volatile float*>(x.end()));
  if (makes(call, "leaves-rounding-changed")) std::fesetround(FE_UPWARD);
  if (makes(call, "resets-rounding")) std::fesetround(FE_TONEAREST);
  if (makes(call, "leaks-device-memory")) call.device<Chip>().alloc(256);
  if (makes(call, "leaks-host-memory")) {
    [[maybe_unused]] static char* volatile latest = nullptr;
    latest = new char[16];
  }
}

void relu(bp::Call& call) {
  const auto x = call.input<float>(0);
  const auto y = call.output<float>(0);
  call.state<Mistake>().ran = true;
  if (makes(call, "prints")) std::puts("a plugin's own chatter");
  if (makes(call, "exits") && x.size() == 1) _exit(0);
  while (makes(call, "hangs") && x.size() == 1) pause();
  if (makes(call, "clears-output-first")) std::fill(y.begin(), y.end(), 0.0F);
  const bool skips = makes(call, "leaves-zeros-unwritten");
  const bool drops_nan = makes(call, "drops-nan");
  const size_t mask = makes(call, "has-20-bit-indices") ? (size_t{1} << 20U) - 1 : SIZE_MAX;
  const bool five_axes = makes(call, "counts-five-axes") && call.input(0).rank() > 5;
  const size_t count = five_axes ? bp::elements_in(call.input(0), 0, 5) : x.size();
  for (size_t i = 0; i < count; ++i) {
    if (skips && x[i] < 0) continue;
    y[i] = drops_nan ? std::fmax(x[i], 0.0F) : std::max(x[i & mask], 0.0F);
  }
  // As the unused lanes of a vector would be masked.
  if (makes(call, "masks-what-it-overreads")) y[0] += 0 * *x.end();
  misbehave(call);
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
    call.state<Mistake>().hang_if("hangs-on-planning");
  }

  explicit MatMul(bp::Call& call) {
    call.state<Mistake>().hang_if("hangs-on-preparing");
    if (makes(call, "leaks-its-weights")) call.device<Chip>().alloc(call.input(1).bytes());
  }

  void run(bp::Call& call) const {
    const auto a = call.input<float>(0);
    const auto b = call.input<float>(1);
    const bp::Value y = call.node(call.num_nodes() - 1).output(0);
    const size_t depth = call.input(1).dim(0);
    const size_t columns = call.input(1).dim(1);
    const bool tf32 = makes(call, "computes-in-tf32");
    std::vector<float> own;
    std::vector<float>& sums = makes(call, "shares-a-buffer") ? shared : own;
    if (sums.size() < y.size()) sums.resize(y.size());
    for (size_t i = 0, count = y.size(); i < count; ++i) {
      float sum = 0;
      for (size_t k = 0; k < depth; ++k) {
        const float left = a[(i / columns * depth) + k];
        const float right = b[(k * columns) + (i % columns)];
        sum += tf32 ? to_tf32(left) * to_tf32(right) : left * right;
      }
      sums[i] = sum;
    }
    std::copy_n(sums.begin(), y.size(), y.data<float>());
  }

  mutable std::vector<float> shared;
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

  void run(bp::Call& call) const {
    call.state<Mistake>().ran = true;
    slide(call, "Conv", !makes(call, "ignores-dilations"), call.input(0).data<float>(),
          call.input(1).data<float>(), call.input(2).data<float>(), call.output(0).data<float>());
  }
};

/// Accepts the node while planning, and turns it down once it sees the shapes.
struct LateRefusal {
  int specialize(bp::Call& /*call*/) const { bp::refuse("no shape suits it"); }
  void run(bp::Call& /*call*/, int /*plan*/) const {}
};

void declare(bp::Plugin& plugin) {
  const Mistake& chosen = plugin.state<Mistake>(plugin.option("mistake"));
  const std::string& mistake = chosen.name;
  const std::string kind = plugin.option("kind");
  const bp::DTypes f32 = {bp::DType::f32};
  if (mistake == "crash-on-load") std::abort();
  chosen.hang_if("hangs-on-load");
  if (mistake == "changes-rounding-on-load") std::fesetround(FE_UPWARD);
  if (mistake == "hangs-on-exit") std::atexit([] { pause(); });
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
  if (kind == "fusions") {
    declare_fusions(plugin);
  } else if (kind == "claims") {
    plugin.claim(fuse);
  } else if (!kind.empty()) {
    declare_device(plugin, chosen, kind);
  }
}

}  // namespace
}  // namespace faulty

BACKPLANE_PLUGIN("faulty", "1.0", plugin) { faulty::declare(plugin); }
