#include "timeline.hpp"

#include <backplane/plugin.hpp>
#include <cfenv>

#include "memory.hpp"

namespace sim {

using backplane::plugin::Error;

namespace {

/// Sets this thread's floating-point mode for as long as it lives.
class FloatMode {
 public:
  explicit FloatMode(const femode_t& mode) {
    fegetmode(&before_);
    fesetmode(&mode);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { fesetmode(&before_); }

 private:
  femode_t before_{};
};

}  // namespace

void* Timeline::create_queue(int device) {
  const std::scoped_lock lock(mutex_);
  auto queue = std::make_unique<Queue>(Queue{device, {}, {}});
  void* handle = queue.get();
  queues_.emplace(handle, std::move(queue));
  return handle;
}

void Timeline::destroy_queue(int device, void* queue) {
  const std::scoped_lock lock(mutex_);
  Queue& doomed = owned(device, queue);
  const auto dropped = [device] {
    throw Error(BP_FAILED, "a queue of " + device_id(device) + " was destroyed with work on it");
  };
  bool busy = false;
  for (Step& step : doomed.steps) {
    if (!step.work) continue;
    step.work = dropped;
    busy = true;
  }
  while (!doomed.steps.empty()) advance(doomed);
  queues_.erase(queue);
  if (busy) dropped();
}

void Timeline::submit(int device, void* queue, std::function<void()> work) {
  femode_t mode{};
  fegetmode(&mode);
  auto in_mode = [mode, work = std::move(work)] {
    const FloatMode submitters(mode);
    work();
  };
  const std::scoped_lock lock(mutex_);
  owned(device, queue).steps.push_back({std::move(in_mode), {}, {}});
}

void* Timeline::record(int device, void* queue) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Event> event = add_event(owned(device, queue));
  events_.emplace(event.get(), event);
  return event.get();
}

void Timeline::wait(int device, void* queue, void* event) {
  const std::scoped_lock lock(mutex_);
  if (queue == nullptr) return reach(*known(event));
  owned(device, queue).steps.push_back({{}, known(event), {}});
}

void Timeline::release(void* event) {
  const std::scoped_lock lock(mutex_);
  events_.erase(known(event).get());
}

void Timeline::finish(int device, void* queue) {
  const std::scoped_lock lock(mutex_);
  reach(*add_event(owned(device, queue)));
}

void Timeline::drain(int device, void* queue) {
  const std::scoped_lock lock(mutex_);
  for (Queue& own = owned(device, queue); !own.steps.empty();) advance(own);
}

Timeline::Queue& Timeline::owned(int device, void* queue) {
  const auto found = queues_.find(queue);
  if (found == queues_.end() || found->second->device != device) {
    throw Error(BP_FAILED, device_id(device) + " was given a queue that is not its own");
  }
  return *found->second;
}

std::shared_ptr<Timeline::Event> Timeline::known(void* event) {
  const auto found = events_.find(event);
  if (found == events_.end()) throw Error(BP_FAILED, "sim was given an unknown or released event");
  return found->second;
}

std::shared_ptr<Timeline::Event> Timeline::add_event(Queue& queue) {
  auto event = std::make_shared<Event>(Event{&queue, recorded_++, {}});
  queue.steps.push_back({{}, {}, event});
  return event;
}

void Timeline::reach(Event& event) {
  while (event.queue != nullptr) advance(*event.queue);
  if (!event.failure) return;
  event.failure->seen_at = std::min(event.failure->seen_at, recorded_);
  // A copy, since threads that wait for one event must not share an exception.
  try {
    std::rethrow_exception(event.failure->error);
  } catch (const Error& error) {
    throw Error(error.status(), error.what());
  }
}

// An event is recorded before anything waits for it, so this never comes back to the same queue.
void Timeline::advance(Queue& queue) {
  const Step step = std::move(queue.steps.front());
  queue.steps.pop_front();
  std::shared_ptr<Failure> failure;
  if (step.work) {
    try {
      step.work();
    } catch (...) {
      failure = std::make_shared<Failure>(Failure{std::current_exception()});
    }
  } else if (step.awaited) {
    while (step.awaited->queue != nullptr) advance(*step.awaited->queue);
    failure = step.awaited->failure;
  } else {
    step.recorded->queue = nullptr;
    if (queue.failure && step.recorded->number < queue.failure->seen_at) {
      step.recorded->failure = queue.failure;
    }
  }
  if (failure && (!queue.failure || queue.failure->seen_at != UINT64_MAX)) {
    queue.failure = std::move(failure);
  }
}

}  // namespace sim
