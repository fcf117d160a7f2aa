// The device of the toy plugin. The heap stands in for its memory, and threads for its streams.
#pragma once

#include <backplane/plugin.hpp>
#include <cstring>
#include <future>

namespace toy {

namespace bp = backplane::plugin;

using Event = std::shared_future<void>;

/// Runs work later, in order, on other threads.
class Stream {
 public:
  void launch(std::function<void()> work) {
    last_ = std::async(std::launch::async, [before = last_, work = std::move(work)]() mutable {
      if (before.valid()) std::exchange(before, {}).wait();
      work();
    });
  }
  /// Passes once everything launched so far is done.
  Event record() {
    if (!last_.valid()) launch([] {});
    return last_;
  }

 private:
  Event last_;
};

inline Stream& stream(void* queue) { return *static_cast<Stream*>(queue); }

class Device : public bp::Device {
 public:
  void* alloc(size_t bytes) override { return new char[bytes]; }
  void free(void* buffer) noexcept override { delete[] static_cast<char*>(buffer); }
  void copy(void* queue, const bp_address& to, const bp_address& from, size_t bytes) override {
    char* target = static_cast<char*>(to.buffer) + to.offset;
    const char* source = static_cast<char*>(from.buffer) + from.offset;
    stream(queue).launch([=] { std::memcpy(target, source, bytes); });
  }

  void* create_queue(void* native) override {
    if (native != nullptr) bp::refuse("toy cannot use an application's stream");
    return new Stream;
  }
  void destroy_queue(void* queue) noexcept override { delete &stream(queue); }
  void* record(void* queue) override { return new Event(stream(queue).record()); }
  void wait(void* queue, void* event) override {
    const auto block = [passed = *static_cast<Event*>(event)] { passed.wait(); };
    if (queue == nullptr) return block();
    stream(queue).launch(block);
  }
  void release_event(void* event) noexcept override { delete static_cast<Event*>(event); }
};

}  // namespace toy
