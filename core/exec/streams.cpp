#include "exec/streams.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "abi/plugin.hpp"
#include "base/error.hpp"

namespace bp {
namespace {

/// A long loop, or many runs that return early, may hold on to this many finished buffers and
/// bytes.
constexpr size_t kMostRetired = 256;
constexpr size_t kMostRetiredBytes = size_t{512} << 20U;
/// A large arena is given back after this many runs in a row that need under a quarter of it.
constexpr int kMostSmallRuns = 32;
constexpr size_t kLargeArena = size_t{8} << 20U;

}  // namespace

Streams::Lane& Streams::lane(Device& device) {
  for (Lane& lane : lanes_) {
    if (lane.device.get() == &device) return lane;
  }
  auto queue = std::make_unique<Queue>(device.shared_from_this());
  Lane& lane = lanes_.emplace_back();
  lane.device = device.shared_from_this();
  lane.queue = std::move(queue);
  lane.defers = device.isolated() && device.target().host_memory();
  return lane;
}

void Streams::use_stream(Device& device, void* native) {
  if (native == nullptr) native = device.plugin().exchange().default_stream;
  abandon();
  lane(device).queue = std::make_unique<Queue>(device.shared_from_this(), native);
  ++generation_;
}

void Streams::begin_run() {
  if (holds_too_much()) abandon();
  age(host_arena_);
  for (Lane& lane : lanes_) age(lane.arena);
  runtime_->count_run();
}

void Streams::age(Arena& arena) {
  const size_t size = arena.buffer ? arena.buffer->size() : 0;
  const bool small = std::exchange(arena.needed, 0) < size / 4 && size > kLargeArena;
  arena.small_runs = small ? arena.small_runs + 1 : 0;
  if (arena.small_runs < kMostSmallRuns) return;
  abandon();
  arena = {};
}

void Streams::drop_arenas(size_t larger_than) {
  const auto drop = [&](Arena& arena) {
    if (arena.buffer && arena.buffer->size() > larger_than) arena = {};
  };
  drop(host_arena_);
  for (Lane& lane : lanes_) drop(lane.arena);
}

BufferPtr Streams::allocate(Device* space, size_t bytes) {
  if (space == nullptr && shares_) return runtime_->host_memory()->allocate_shared(bytes);
  if (space == nullptr) return runtime_->host_memory()->allocate(bytes);
  for (;;) {
    try {
      return space->memory()->allocate(bytes);
    } catch (const Error& error) {
      if (error.status() != BP_OUT_OF_MEMORY) throw;
      if (retired_.empty()) throw DeviceFull(space, bytes, error.what());
    }
    finish();
  }
}

Address Streams::arena(Device* space, size_t bytes, Device* peer) {
  Arena& own = space == nullptr ? host_arena_ : lane(*space).arena;
  own.needed = std::max(own.needed, bytes);
  BufferPtr& arena = own.buffer;
  if (arena && arena->size() >= bytes) return arena->address();
  // Growing by a share keeps a stream of ever longer inputs from moving the arena each time.
  const size_t roomy =
      arena && space == nullptr ? std::max(bytes, arena->size() + (arena->size() / 4)) : bytes;
  finish();
  arena.reset();
  ++generation_;
  // Pinned memory has a pool of its own, which a cap on the host's would not see.
  const bool staging = space == nullptr && peer != nullptr && !shares_ && !caps_host();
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
    for (Lane& other : lanes_) {
      if (other.uses_host && &other != &own) follow(own, other);
    }
    own.uses_host = host_in_use_ = true;
  }
  own.busy = true;
  if (source != nullptr) follow(own, *source);
  own.queue->copy(to, from, bytes);
  // The source's next kernel may reuse the memory that is being read.
  if (source != nullptr) follow(*source, own);
}

void Streams::send(const Address& to, const Address& from, size_t bytes) {
  if (bytes == 0) return;
  Lane& own = lane(*to.device);
  Lane& source = lane(*from.device);
  follow(own, source);
  own.queue->copy(to, from, bytes);
  sends_.emplace_back(&source, own.queue->record());
}

void Streams::join_sends() {
  for (const auto& [source, end] : sends_) {
    source->busy = true;
    source->queue->wait(end);
  }
  sends_.clear();
}

/// Makes one lane's later work wait for another's so far. The host waits only between two plugins,
/// and the result is then null.
EventPtr Streams::follow(Lane& later, Lane& earlier) {
  if (&later.device->plugin() != &earlier.device->plugin()) {
    finish(earlier);
    return nullptr;
  }
  later.busy = true;
  EventPtr event = earlier.queue->record();
  later.queue->wait(event);
  return event;
}

void Streams::copy(const Buffer& to, const Tensor& from) {
  const Device* source = from.buffer->device().get();
  const Device* target = to.device().get();
  if (source == nullptr || target == nullptr || &source->plugin() == &target->plugin())
    return copy(to.address(), from.buffer->address(), from.bytes());
  const Tensor host = read(from);
  retired_.push_back(host.buffer);
  copy(to.address(), host.buffer->address(), from.bytes());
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
  if (lane.defers) {
    lane.uses_host = host_in_use_ = true;
  } else if (lane.device->target().host_memory()) {
    finish(lane);
  }
}

void Streams::await_writer(const Buffer& buffer) {
  const EventPtr writer = buffer.pending();
  if (!writer) return;
  if (!buffer.device() || writer->settled()) return writer->wait();
  depend_on(writer);
  Lane& own = lane(*buffer.device());
  own.busy = true;  // So that this run's fence covers the event, even if nothing reads the buffer.
  own.queue->wait(writer);
}

void Streams::depend_on(const EventPtr& fence) {
  if (fence && (sources_.empty() || sources_.back() != fence)) sources_.push_back(fence);
}

void Streams::await_users(const Buffer& buffer) {
  const auto await = [&](const EventPtr& user) {
    if (!user || user->settled()) return;
    Lane* own = buffer.device() ? &lane(*buffer.device()) : nullptr;
    if (own != nullptr && user->queue() == 0) {
      own->busy = true;
      own->queue->wait(user);
    } else if (own == nullptr || user->queue() != own->queue->id()) {
      // The host waits for another run, because a queue that waits for failed work may fail too.
      user->succeeds();
    }
  };
  await(buffer.pending());
  for (const EventPtr& reader : buffer.readers()) await(reader);
}

void Streams::retire(BufferPtr& buffer) {
  if (buffer && busy()) retire(buffer, buffer->size());
  buffer.reset();
}

void Streams::retire(std::shared_ptr<const void> held, size_t bytes) {
  if (!busy()) return;
  retired_.push_back(std::move(held));
  retired_bytes_ += bytes;
}

bool Streams::holds_too_much() const {
  return retired_.size() >= kMostRetired || retired_bytes_ > kMostRetiredBytes;
}

void Streams::drop_retired() {
  retired_.clear();
  retired_bytes_ = 0;
}

void Streams::finish(Lane& lane) {
  if (!lane.busy) return;
  lane.queue->finish();
  settle_fences(lane);
  lane.busy = lane.uses_host = false;
}

void Streams::settle_fences(Lane& lane) noexcept {
  for (const EventPtr& fence : lane.fences) fence->succeeds();
  lane.fences.clear();
}

void Streams::finish_host_users(const Lane* except) {
  for (Lane& lane : lanes_) {
    if (lane.uses_host && &lane != except) finish(lane);
  }
  host_in_use_ = except != nullptr && except->uses_host;
  if (!busy()) drop_retired();
}

bool Streams::busy() const { return std::ranges::any_of(lanes_, &Lane::busy); }

void Streams::finish() {
  for (Lane& lane : lanes_) finish(lane);
  host_in_use_ = false;
  drop_retired();
}

void Streams::finish_run() {
  finish();
  for (const EventPtr& source : sources_) source->wait();
  sources_.clear();
}

EventPtr Streams::fence() {
  const auto last = std::find_if(lanes_.rbegin(), lanes_.rend(), std::mem_fn(&Lane::busy));
  if (last == lanes_.rend()) return nullptr;
  // The host does not wait for the earlier stages, so that other runs can be queued behind them.
  for (Lane& lane : lanes_) {
    if (lane.busy && &lane != &*last) depend_on(follow(*last, lane));
  }
  EventPtr fence = last->queue->record(sources_);
  if (!fence) return nullptr;
  last->fences.push_back(fence);
  sources_.clear();
  return fence;
}

bool Streams::in_flight() const {
  return std::ranges::any_of(lanes_, [](const Lane& lane) {
    return !lane.fences.empty() && !lane.fences.back()->settled();
  });
}

Streams::Held Streams::abandon() noexcept {
  for (Lane& lane : lanes_) {
    settle_fences(lane);
    try {
      finish(lane);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the first failure is the one to report.
    }
    lane.busy = lane.uses_host = false;
  }
  host_in_use_ = false;
  sources_.clear();
  sends_.clear();
  retired_bytes_ = 0;
  return std::exchange(retired_, {});
}

}  // namespace bp
