#include "interpreter.hpp"

#include <pthread.h>

#include <atomic>

#include "arguments.hpp"

namespace backplane::python {
namespace {

struct Message {
  std::shared_ptr<LogSink> sink;
  bp_log_level level;
  std::string text;
  Message* next;
};

std::atomic<unsigned long> main_thread = 0;
/// The latest first. It takes no lock, so a fork may come at any time.
std::atomic<Message*> queued = nullptr;
// Under the GIL.
Message* taken = nullptr;  ///< The earliest first.
bool delivering = false;

std::unique_ptr<Message> next_message() {
  if (taken == nullptr) {
    for (Message* message = queued.exchange(nullptr); message != nullptr;) {
      taken = std::exchange(message, std::exchange(message->next, taken));
    }
  }
  return std::unique_ptr<Message>(taken == nullptr ? nullptr : std::exchange(taken, taken->next));
}

void deliver(const Message& message) {
  const nb::object callback = nb::borrow(message.sink->callback);
  if (callback.is_none()) return;
  try {
    // The levels of the logging module, so that a Logger's `log` can be the callback.
    call(callback, nb::int_(10 * (message.level + 1)), to_str(message.text));
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;  // Such as KeyboardInterrupt.
    error.restore();
    shielded(PyErr_WriteUnraisable, callback.ptr());
  }
}

/// One thread delivers at a time, so that callbacks never overlap.
void deliver_log() {
  if (delivering || (taken == nullptr && queued.load() == nullptr)) return;
  delivering = true;
  const std::unique_ptr<bool, void (*)(bool*)> done(&delivering, [](bool* flag) { *flag = false; });
  while (const auto message = next_message()) deliver(*message);
}

}  // namespace

nb::object imported(const char* module, const char* name) {
  return checked(PyObject_GetAttrString, checked(PyImport_ImportModule, module).ptr(), name);
}

void note_main_thread() {
  main_thread = nb::cast<unsigned long>(call(imported("threading", "main_thread")).attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = PyThread_get_thread_ident();
    delivering = false;
  });
}

bool on_main_thread() { return PyThread_get_thread_ident() == main_thread; }

Runtime::Log queue_log(std::shared_ptr<LogSink> sink) {
  return [sink = std::move(sink)](bp_log_level level, const char* text) {
    try {
      auto* message = new Message{sink, level, text, queued.load()};
      while (!queued.compare_exchange_weak(message->next, message)) {
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the work matters more.
    }
  };
}

Unlocked::Unlocked() : outer_(bp_thread_set_interrupt(&interrupt_)), state_(PyEval_SaveThread()) {}

void Unlocked::end() {
  if (state_ == nullptr) return;
  bp_thread_set_interrupt(outer_);
  shielded(PyEval_RestoreThread, std::exchange(state_, nullptr));
  deliver_log();
  if (raised_) std::rethrow_exception(raised_);
}

int Unlocked::check(void* user) {
  auto& self = *static_cast<Unlocked*>(user);
  if (!self.raised_ && (on_main_thread() || queued.load() != nullptr)) {
    shielded(PyEval_RestoreThread, self.state_);
    try {
      deliver_log();
      if (shielded(PyErr_CheckSignals) != 0) throw nb::python_error();
    } catch (...) {
      self.raised_ = std::current_exception();
    }
    self.state_ = PyEval_SaveThread();
  }
  return self.raised_ ? 1 : 0;
}

}  // namespace backplane::python
