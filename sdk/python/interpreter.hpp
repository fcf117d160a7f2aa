// Sharing a thread with Python: the GIL, signals, the log, and the interpreter's end.
#pragma once

#include <backplane/binding.h>
#include <nanobind/nanobind.h>

#include <backplane/backplane.hpp>
#include <chrono>
#include <future>
#include <thread>

namespace backplane::python {

namespace nb = nanobind;

/// Calls a C function that may take the GIL, as all that run Python code may. Once the interpreter
/// is ending, Python before 3.14 stops a thread that does so by unwinding its stack, which aborts
/// in C++ frames. Here such a thread sleeps until the process ends.
template <class Function, class... Args>
[[gnu::noinline]] auto shielded(Function function, Args... args) {
  struct Sleeper {
    ~Sleeper() {
      while (unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
    bool unwinding = true;
  } sleeper;
  if constexpr (std::is_void_v<decltype(function(args...))>) {
    function(args...);
    sleeper.unwinding = false;
  } else {
    const auto result = function(args...);
    sleeper.unwinding = false;
    return result;
  }
}

/// The same for a function that returns a new reference, or null for an exception.
template <class Function, class... Args>
nb::object checked(Function function, Args... args) {
  PyObject* result = shielded(function, args...);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// Calls a Python callable with these objects.
template <class... Objects>
nb::object call(nb::handle callable, const Objects&... objects) {
  return checked(PyObject_CallFunctionObjArgs, callable.ptr(), objects.ptr()..., nullptr);
}

/// An attribute of a module, which is imported if need be.
nb::object imported(const char* module, const char* name);

/// Call once, as the extension is imported.
void note_main_thread();
/// Python runs signal handlers on that thread alone.
bool on_main_thread();

/// Where a runtime's messages go. Only a thread with the GIL touches it, and its owner sets it to
/// None before letting go.
struct LogSink {
  nb::handle callback;
};

/// The library logs while it holds locks, which a thread that has the GIL may be waiting for. So
/// this only queues the messages, and `unlocked` delivers them.
Runtime::Log queue_log(std::shared_ptr<LogSink> sink);

/// A stretch without the GIL. The library's long calls take it back now and then, to deliver the
/// log and to run signal handlers, and stop if one of those raises.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

  /// Must be called. Throws what was raised. A second call does nothing.
  void end();

 private:
  static int check(void* user);

  bp_interrupt interrupt_{check, this};
  const bp_interrupt* outer_;
  PyThreadState* state_;
  std::exception_ptr raised_;
};

/// Calls `body` without the GIL.
template <class Body>
auto unlocked(const Body& body) {
  Unlocked stretch;
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      stretch.end();
    } else {
      auto result = body();
      stretch.end();
      return result;
    }
  } catch (...) {
    stretch.end();
    throw;
  }
}

/// The same for work that the library cannot stop. If a signal handler raises, it goes on alone, so
/// `body` must own all that it uses, and no Python object. It costs the start of a thread.
template <class Body>
auto abandonable(const Body& body) {
  if (!on_main_thread()) return unlocked(body);
  std::packaged_task<decltype(body())()> task(body);
  auto result = task.get_future();
  std::thread thread;
  try {
    thread = std::thread(std::move(task));
  } catch (const std::system_error&) {
    return unlocked(body);
  }
  const auto wait = [&] { return result.wait_for(std::chrono::milliseconds(100)); };
  try {
    while (unlocked(wait) != std::future_status::ready) {
      if (shielded(PyErr_CheckSignals) != 0) throw nb::python_error();
    }
  } catch (...) {
    thread.detach();
    throw;
  }
  unlocked([&] { thread.join(); });
  return result.get();
}

}  // namespace backplane::python
