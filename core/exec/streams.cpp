#include "exec/streams.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace bp {
namespace {

/// A long loop, or many runs that return early, may hold on to this many finished buffers.
constexpr size_t kMostRetired = 256;

}  // namespace

Streams::Lane& Streams::lane(Device& device) {
  for (Lane& lane : lanes_) {
    if (lane.device.get() == &device) return lane;
  }
  auto queue = std::make_unique<Queue>(device.shared_from_this());
  Lane& lane = lanes_.emplace_back();
  lane.device = device.shared_from_this();
  lane.queue = std::move(queue);
  return lane;
}

void Streams::use_stream(Device& device, void* native) {
  finish();
  lane(device).queue = std::make_unique<Queue>(device.shared_from_this(), native);
  ++generation_;
}

BufferPtr Streams::allocate(Device* space, size_t bytes) {
  if (space == nullptr) return runtime_->host_memory()->allocate(bytes);
  for (;;) {
    try {
      return space->memory()->allocate(bytes);
    } catch (const Error& error) {
      if (error.status() != BP_OUT_OF_MEMORY) throw;
      if (retired_.empty()) throw DeviceFull(space, error.what());
    }
    finish();
  }
}

Address Streams::arena(Device* space, size_t bytes, Device* peer) {
  BufferPtr& arena = space == nullptr ? host_arena_ : lane(*space).arena;
  if (arena && arena->size() >= bytes) return arena->address();
  // Growing by a share keeps a stream of ever longer inputs from moving the arena each time.
  const size_t roomy =
      arena && space == nullptr ? std::max(bytes, arena->size() + (arena->size() / 4)) : bytes;
  finish();
  arena.reset();
  ++generation_;
  const bool staging = space == nullptr && peer != nullptr;
  arena = staging ? allocate_staging(peer->shared_from_this(), roomy) : allocate(space, roomy);
  return arena->address();
}

void Streams::copy(const Address& to, const Address& from, size_t bytes) {
  if (bytes == 0) return;
  if (to.device == nullptr && from.device == nullptr) {
    before_host_work();
    std::memmove(static_cast<char*>(to.buffer) + to.offset,
                 static_cast<char*>(from.buffer) + from.offset, bytes);
    return;
  }
  Lane& own = lane(to.device != nullptr ? *to.device : *from.device);
  Lane* source =
      from.device == nullptr || from.device == own.device.get() ? nullptr : &lane(*from.device);
  if (to.device == nullptr || from.device == nullptr) {
    finish_host_users(&own);
    own.uses_host = host_in_use_ = true;
  }
  own.busy = true;
  if (source != nullptr) own.queue->wait(source->queue->record());
  own.queue->copy(to, from, bytes);
  if (source == nullptr) return;
  // The source's next kernel may reuse the memory that is being read.
  source->busy = true;
  source->queue->wait(own.queue->record());
}

Tensor Streams::read(const Tensor& tensor) {
  Tensor host{tensor.dtype, tensor.shape, tensor.buffer, nullptr};
  if (tensor.buffer->device()) {
    host.buffer = allocate(nullptr, tensor.bytes());
    // If the copy fails, the queue may still write to the buffer.
    retired_.push_back(host.buffer);
    copy(host.buffer->address(), tensor.buffer->address(), tensor.bytes());
  }
  before_host_work();
  return host;
}

void Streams::after_kernel(Lane& lane) {
  lane.busy = true;
  if (lane.device->target().host_memory()) finish(lane);
}

void Streams::await(const Buffer& buffer) {
  const EventPtr pending = buffer.pending();
  if (!pending) return;
  if (buffer.device()) {
    lane(*buffer.device()).queue->wait(pending);
  } else {
    pending->wait();
  }
}

void Streams::retire(BufferPtr& buffer) {
  if (retired_.size() >= kMostRetired) finish();
  if (buffer && busy()) retired_.push_back(buffer);
  buffer.reset();
}

void Streams::finish(Lane& lane) {
  if (!lane.busy) return;
  lane.queue->finish();
  lane.busy = lane.uses_host = false;
}

void Streams::finish_host_users(const Lane* except) {
  for (Lane& lane : lanes_) {
    if (lane.uses_host && &lane != except) finish(lane);
  }
  host_in_use_ = except != nullptr && except->uses_host;
  if (!busy()) retired_.clear();
}

bool Streams::busy() const { return std::ranges::any_of(lanes_, &Lane::busy); }

void Streams::finish() {
  for (Lane& lane : lanes_) finish(lane);
  host_in_use_ = false;
  retired_.clear();
}

EventPtr Streams::fence() {
  const auto last = std::ranges::find_if(lanes_, &Lane::busy);
  if (last == lanes_.end()) return nullptr;
  for (Lane& lane : lanes_) {
    if (&lane != &*last) finish(lane);
  }
  return last->queue->record();
}

void Streams::abandon() noexcept {
  for (Lane& lane : lanes_) {
    try {
      finish(lane);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the first failure is the one to report.
    }
    lane.busy = lane.uses_host = false;
  }
  host_in_use_ = false;
  retired_.clear();
}

}  // namespace bp
