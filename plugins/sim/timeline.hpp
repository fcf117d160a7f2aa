// Queues and events that are as late as the rules allow: work is done only once the host waits for
// an event that depends on it. A missing wait therefore shows in every run, not in one of many.
#pragma once

#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace sim {

/// Any thread may call it. Queues and events are handles, which are checked.
class Timeline {
 public:
  void* create_queue(int device);
  /// Fails if the queue still had work, which is dropped.
  void destroy_queue(int device, void* queue);
  /// What the work throws is reported by waits for the events that come after it, until the host
  /// has seen it. Events recorded from then on are clean. The work keeps the floating-point mode
  /// of this thread, whichever does it.
  void submit(int device, void* queue, std::function<void()> work);
  void* record(int device, void* queue);
  /// With a null queue, does the work that the event depends on.
  void wait(int device, void* queue, void* event);
  void release(void* event);
  /// Does the queue's work now, and reports its failure.
  void finish(int device, void* queue);
  /// Does the queue's work now, and leaves its failure for others to see.
  void drain(int device, void* queue);

 private:
  struct Failure {
    std::exception_ptr error;
    uint64_t seen_at = UINT64_MAX;  ///< The number of events recorded when the host first saw it.
  };
  struct Queue;
  struct Event {
    Queue* queue;  ///< Null once the event has passed.
    uint64_t number;
    std::shared_ptr<Failure> failure;
  };
  /// Work, or an event to wait for, or an event to pass.
  struct Step {
    std::function<void()> work;
    std::shared_ptr<Event> awaited;
    std::shared_ptr<Event> recorded;
  };
  struct Queue {
    int device;
    std::deque<Step> steps;
    std::shared_ptr<Failure> failure;
  };

  Queue& owned(int device, void* queue);
  std::shared_ptr<Event> known(void* event);
  std::shared_ptr<Event> add_event(Queue& queue);
  void reach(Event& event);
  static void advance(Queue& queue);

  std::mutex mutex_;
  uint64_t recorded_ = 0;
  std::map<void*, std::unique_ptr<Queue>> queues_;
  std::map<void*, std::shared_ptr<Event>> events_;
};

}  // namespace sim
