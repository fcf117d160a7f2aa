#include <algorithm>
#include <backplane/plugin.hpp>
#include <condition_variable>
#include <cstring>
#include <future>
#include <queue>
#include <thread>

namespace bp = backplane::plugin;

namespace {

/// Stands in for your driver's stream: it does its work later, in order.
class Queue {
 public:
  ~Queue() {
    submit(nullptr);
    worker_.join();
  }
  void submit(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    waiting_.push(std::move(work));
    changed_.notify_one();
  }

 private:
  std::function<void()> next() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !waiting_.empty(); });
    std::function<void()> work = std::move(waiting_.front());
    waiting_.pop();
    return work;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::queue<std::function<void()>> waiting_;
  std::thread worker_{[this] {
    while (const auto work = next()) work();
  }};
};

/// Stands in for your driver's event.
using Event = std::shared_future<void>;

Queue& as_queue(void* handle) { return *static_cast<Queue*>(handle); }

/// Buffers, queues and events are handles of your own, which Backplane only passes back.
class Device : public bp::Device {
 public:
  void* alloc(size_t bytes) override {
    void* buffer = ::operator new(bytes, std::nothrow);
    // With this status, Backplane moves the work to another device.
    if (buffer == nullptr) throw bp::Error(BP_OUT_OF_MEMORY, "acme is full");
    return buffer;
  }
  void free(void* buffer) noexcept override { ::operator delete(buffer); }
  /// An address's `device` is null for the host, which tells the direction.
  void copy(void* queue, const bp_address& to, const bp_address& from, size_t bytes) override {
    char* target = static_cast<char*>(to.buffer) + to.offset;
    const char* source = static_cast<const char*>(from.buffer) + from.offset;
    as_queue(queue).submit([=] { std::memmove(target, source, bytes); });
  }

  void* create_queue(void* native) override {
    if (native != nullptr) bp::refuse("acme cannot use an application's stream");
    return new Queue;
  }
  void destroy_queue(void* queue) noexcept override { delete &as_queue(queue); }
  /// The event passes when all the work queued so far is done.
  void* record(void* queue) override {
    const auto done = std::make_shared<std::promise<void>>();
    auto event = std::make_unique<Event>(done->get_future());
    as_queue(queue).submit([done] { done->set_value(); });
    return event.release();
  }
  /// Holds back a queue's later work, or without a queue, the caller.
  void wait(void* queue, void* event) override {
    // A copy, since the event may be released while the queue still waits for it.
    const auto block = [passed = *static_cast<Event*>(event)] { passed.wait(); };
    if (queue == nullptr) return block();
    as_queue(queue).submit(block);
  }
  void release_event(void* event) noexcept override { delete static_cast<Event*>(event); }
};

/// A kernel queues its work and returns. The buffers outlast that work, but `call` does not.
void relu(bp::Call& call) {
  const auto x = call.input<float>(0);
  const auto y = call.output<float>(0);
  as_queue(call.queue()).submit([x, y] {
    std::transform(x.begin(), x.end(), y.begin(), [](float v) { return std::max(v, 0.0F); });
  });
}

/// Touch the driver here and later, never while the plugin loads. With no device, call bp::refuse.
std::vector<bp::DeviceInfo> list_devices() {
  return {{"acme-0", "An acme accelerator", {bp::DType::f32}}};
}

}  // namespace

BACKPLANE_PLUGIN("acme", "1.0", plugin) {
  plugin.devices(list_devices, [](const bp_device_info&) { return std::make_unique<Device>(); });
  // Declare only what you have. Backplane runs every other op and dtype elsewhere.
  plugin.op("Relu", {bp::DType::f32}, relu);
}
