#include "isolate/remote_queue.hpp"

#include <algorithm>
#include <utility>

#include "isolate/graph_form.hpp"
#include "isolate/services.hpp"

namespace bp::isolate {
namespace {

constexpr size_t kEndingWord = 1;
constexpr size_t kHeaderWords = 4;
/// A long loop is sent in parts.
constexpr size_t kMostWords = size_t{1} << 18U;

std::span<const bp_value* const> values_of(const bp_call& call) {
  return {call.graph->values, call.graph->num_values};
}

Staging::Range range_of(const bp_value& value) {
  const bool written = (value.flags & BP_VALUE_OUTPUT) != 0;
  // What lies between the rows of a strided output must stay.
  return {first_byte(value), extent(value), !written || value.strides != nullptr, written};
}

bool is_private(const Staging::Range& range) {
  return range.size > 0 && !find_shared(range.start).file;
}

}  // namespace

std::string while_queued(const std::string& latest) {
  return concat("while doing its queued work", latest.empty() ? "" : ", which ended with ", latest);
}

RemoteQueue::RemoteQueue(const RemoteDevice& device)
    : device_(device), staging_(std::make_shared<Staging>(device.child->host())) {
  if (device.has_queues) {
    handle_ = device.child->request_word(Message(Kind::create_queue).put(device.handle),
                                         "while making a queue");
  }
  batch_.put(Ending::none, device.handle, handle_);
}

RemoteQueue::~RemoteQueue() {
  if (!device_.has_queues) return;
  device_.child->release(Kind::destroy_queue, {device_.handle, handle_},
                         "while destroying a queue");
}

template <class Write>
void RemoteQueue::add(Call call, const Write& write) {
  if (batch_.words().size() > kMostWords && !capturing_) flush(Ending::none);
  if (failure_) std::rethrow_exception(failure_);
  const size_t start = batch_.words().size();
  try {
    write();
    calls_.push_back(call);
  } catch (...) {
    batch_.words().resize(start);
    throw;
  }
}

/// Ranges of one call that overlap, as an output does that extends an input, get one copy.
void RemoteQueue::stage(std::vector<Staging::Range>& ranges) {
  std::ranges::sort(ranges, {}, &Staging::Range::start);
  size_t merged = 0;
  for (const Staging::Range range : ranges) {
    Staging::Range* last = merged == 0 ? nullptr : &ranges[merged - 1];
    if (last == nullptr || range.start >= last->start + last->size) {
      ranges[merged++] = range;
      continue;
    }
    last->size = std::max<size_t>(last->size, range.start + range.size - last->start);
    last->read = true;
    last->written = last->written || range.written;
  }
  ranges.resize(merged);
  if (std::ranges::any_of(ranges, [&](const auto& range) { return staging_->conflicts(range); }))
    flush(Ending::finish);
  for (const Staging::Range& range : ranges) staging_->place(range);
}

void RemoteQueue::put_host(Message& message, const Staging::Range& range) {
  if (range.size == 0) {
    message.put(Where::here).put_text("");
    return;
  }
  const SharedPlace place = find_shared(range.start);
  message.put_place(place.file ? place : staging_->place(range));
}

void RemoteQueue::put_value(Message& message, const bp_value& value) {
  put_type(message, value);
  if (value.buffer == nullptr || (!device_.host_memory && (value.flags & BP_VALUE_HOST) == 0)) {
    message.put(Where::handle, to_handle(value.buffer), value.offset);
  } else if (device_.host_memory) {
    put_host(message, range_of(value));
  } else if ((value.flags & BP_VALUE_CONSTANT) != 0) {
    put_host_bytes(message, first_byte(value), extent(value));
  } else {
    // The core may change it as soon as its call returns.
    message.put(Where::here).put_bytes(first_byte(value), extent(value));
  }
}

void RemoteQueue::run(const bp_call& call) {
  const auto& kernel = *static_cast<const RemoteState*>(call.prepared);
  const auto* specialized = static_cast<const RemoteState*>(call.specialized);
  const Staging::Range scratch{static_cast<char*>(call.scratch) + call.scratch_offset,
                               specialized == nullptr ? 0 : specialized->scratch_bytes};
  // An output whose shape depends on data gets its buffer from the core, during the call.
  bool open = false;
  ranges_.clear();
  for (const bp_value* value : values_of(call)) {
    open = open || ((value->flags & BP_VALUE_OUTPUT) != 0 && value->rank < 0);
    if (device_.host_memory && value->buffer != nullptr && is_private(range_of(*value)))
      ranges_.push_back(range_of(*value));
  }
  if (device_.host_memory && is_private(scratch)) ranges_.push_back(scratch);
  stage(ranges_);
  add({"running ", &kernel}, [&] {
    // A random op in a loop comes with another seed.
    const bool other_nodes = call.graph->nodes != kernel.nodes;
    batch_.put(Step::run, kernel.handle, specialized == nullptr ? 0 : specialized->handle, open,
               other_nodes);
    if (other_nodes) put_nodes(batch_, *call.graph);
    batch_.put(call.graph->num_values);
    for (const bp_value* value : values_of(call)) put_value(batch_, *value);
    if (device_.host_memory && call.scratch != nullptr) {
      put_host(batch_, scratch);
    } else {
      batch_.put(Where::handle, to_handle(call.scratch), call.scratch_offset);
    }
  });
  if (open) flush(Ending::none, &call);
}

void RemoteQueue::copy(const bp_address& to, const bp_address& from, size_t bytes) {
  const auto host_range = [&](const bp_address& end) {
    return Staging::Range{static_cast<char*>(end.buffer) + end.offset, bytes, &end == &from,
                          &end == &to};
  };
  ranges_.clear();
  for (const bp_address* end : {&to, &from}) {
    if (end->device == nullptr) {
      if (is_private(host_range(*end))) ranges_.push_back(host_range(*end));
    } else if (remote(end->device).child != device_.child) {
      const bool other_is_older = remote(end->device).generation < device_.generation;
      fail(BP_UNAVAILABLE, (other_is_older ? remote(end->device) : device_).child->loss());
    }
  }
  stage(ranges_);
  add({"copying a tensor"}, [&] {
    batch_.put(Step::copy);
    for (const bp_address* end : {&to, &from}) {
      if (end->device == nullptr) {
        put_host(batch_.put(0), host_range(*end));
      } else {
        batch_.put(remote(end->device).handle, Where::handle, to_handle(end->buffer), end->offset);
      }
    }
    batch_.put(bytes);
  });
}

void RemoteQueue::wait(const RemoteEvent& event) {
  if (!event.handle) return;
  if (event.child != device_.child) {
    const std::string loss = event.child->loss();
    fail(BP_UNAVAILABLE, loss.empty() ? device_.child->loss() : loss);
  }
  add({"ordering two queues"}, [&] { batch_.put(Step::wait, *event.handle); });
  // The event may be released as soon as this returns.
  flush(Ending::none);
}

std::unique_ptr<RemoteEvent> RemoteQueue::record() {
  auto event = std::make_unique<RemoteEvent>();
  if (!device_.has_queues || device_.host_memory || failure_) {
    finish(true);
    return event;
  }
  *event = {device_.child, send(Ending::record, true), staging_, latest_};
  event->stretch = staging_->seal();
  return event;
}

void RemoteQueue::finish(bool in_a_call) {
  const std::exception_ptr earlier = std::exchange(failure_, nullptr);
  try {
    if (!calls_.empty() || child_is_busy_) send(Ending::finish, in_a_call);
  } catch (...) {
    staging_->deliver_all(false);
    if (!earlier) throw;
  }
  staging_->deliver_all(!earlier);
  if (earlier) std::rethrow_exception(earlier);
}

void RemoteQueue::begin_capture() {
  flush(Ending::none);
  capturing_ = true;
}

uint64_t RemoteQueue::end_capture() {
  capturing_ = false;
  return send(Ending::capture, true);
}

void RemoteQueue::replay(uint64_t recording) {
  add({"replaying its recorded work"}, [&] { batch_.put(Step::replay, recording); });
}

std::string RemoteQueue::when(size_t begun) const {
  const auto text = [](const Call& call) {
    return concat(call.doing, call.kernel == nullptr ? "" : call.kernel->name);
  };
  if (begun == 0 && !calls_.empty()) return "before " + text(calls_.front());
  const bool in_a_call = begun > 0 && begun <= calls_.size();
  if (in_a_call && calls_[begun - 1].kernel != nullptr) return "while " + text(calls_[begun - 1]);
  std::string latest = latest_;
  for (const Call& call : std::span(calls_).first(std::min(begun, calls_.size()))) {
    if (call.kernel != nullptr) latest = call.kernel->name;
  }
  if (!in_a_call) return while_queued(latest);
  return concat("while ", text(calls_[begun - 1]), latest.empty() ? "" : " after ", latest);
}

uint64_t RemoteQueue::send(Ending ending, bool in_a_call, const bp_call* open) {
  uint64_t result = 0;
  Exchange exchange{[this](size_t begun) { return when(begun); },
                    [&result](Reader& results) { result = results.word(); }};
  exchange.steps = std::max<size_t>(calls_.size(), 1);
  exchange.stoppable = ending != Ending::capture && (device_.concurrent || !in_a_call);
  if (open != nullptr) {
    exchange.serve = [this, open](Kind service, Reader& arguments, Message& answer) {
      if (service != Kind::output) throw Malformed();
      put_value(answer, serve_output(*open, arguments));
    };
  }
  batch_.words()[kEndingWord] = static_cast<uint64_t>(ending);
  child_is_busy_ = ending != Ending::finish && device_.has_queues;
  const auto forget = [&] {
    batch_.restart(kHeaderWords);
    calls_.clear();
  };
  try {
    device_.child->request(batch_, exchange);
    const auto last = std::find_if(calls_.rbegin(), calls_.rend(), std::mem_fn(&Call::kernel));
    if (last != calls_.rend() && child_is_busy_) latest_ = last->kernel->name;
  } catch (...) {
    forget();
    throw;
  }
  forget();
  return result;
}

void RemoteQueue::flush(Ending ending, const bp_call* open) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    if (ending == Ending::finish) return finish(true);
    if (!calls_.empty()) send(ending, true, open);
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
}

}  // namespace bp::isolate
