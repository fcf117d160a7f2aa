// A device that computes nothing, and logs what the core asks of it for a decoder.
#include <backplane/plugin.hpp>
#include <cstdlib>
#include <cstring>

namespace bp = backplane::plugin;

namespace {

class Device final : public bp::Device {
 public:
  void* alloc(size_t bytes) override { return std::calloc(bytes, 1); }
  void free(void* buffer) noexcept override { std::free(buffer); }
  void copy(void* /*queue*/, const bp_address& to, const bp_address& from, size_t bytes) override {
    constexpr size_t kLessThanACache = 4096;
    if (bytes > kLessThanACache) host().log(BP_LOG_INFO, "copy");
    std::memcpy(static_cast<char*>(to.buffer) + to.offset,
                static_cast<char*>(from.buffer) + from.offset, bytes);
  }
};

class Attention {
 public:
  explicit Attention(bp::Call& call) {
    for (const size_t i : {0, 1})
      call.reuse(call.output(1 + i), call.input(3 + i), BP_REUSE_APPEND);
  }
  int specialize(bp::Call& call) const {
    call.host().log(BP_LOG_INFO, "specialize");
    return 0;
  }
  void run(bp::Call& call, int /*plan*/) const { call.host().log(BP_LOG_INFO, "run"); }
};

const bp_capture kCapture{sizeof(bp_capture),
                          [](void* /*device*/, void* /*queue*/) -> bp_status { return BP_OK; },
                          [](void* device, void* /*queue*/, void** recording) -> bp_status {
                            *recording = device;
                            return BP_OK;
                          },
                          [](void* device, void* /*queue*/, void* /*recording*/) -> bp_status {
                            static_cast<bp::Device*>(device)->host().log(BP_LOG_INFO, "replay");
                            return BP_OK;
                          },
                          [](void* /*device*/, void* /*recording*/) {}};

}  // namespace

BACKPLANE_PLUGIN("recorder", "1.0", plugin) {
  const bp::DTypes f32 = {bp::DType::f32};
  const bp::DTypes all = {bp::DType::f32, bp::DType::i32, bp::DType::i64, bp::DType::u8};
  plugin.devices([all] { return std::vector<bp::DeviceInfo>{{"recorder-0", "A recorder", all}}; },
                 [](const bp_device_info&) { return std::make_unique<Device>(); });
  plugin.op<Attention>("GroupQueryAttention", f32);
  const auto nothing = [](bp::Call& /*call*/) {};
  for (const char* op : {"Add", "RMSNormalization", "MatMulNBits"})
    plugin.op(op, f32, nothing).types(all);
  plugin.extension(BP_EXTENSION_CAPTURE, &kCapture);
}
