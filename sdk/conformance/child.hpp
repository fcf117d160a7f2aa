// A forked process that sends messages back, so that a plugin's crash or hang stays inside it.
#pragma once

#include <sys/types.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace backplane::conformance {

/// The child crashed, hung or exited before it sent the next message. The text says which, and at
/// what stage.
class ChildLost : public std::runtime_error {
 public:
  ChildLost(const std::string& text, bool hung) : runtime_error(text), hung_(hung) {}
  bool hung() const { return hung_; }

 private:
  bool hung_;
};

class Child {
 public:
  using Send = std::function<void(const std::string& message)>;

  /// Runs `work` in a copy of this process, which must have no other threads. What the child prints
  /// goes to stderr.
  explicit Child(const std::function<void(const Send&)>& work);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  /// Kills the child.
  ~Child();

  /// The next message, which is empty if the child has ended by `leave`. Throws ChildLost if it
  /// ends otherwise, or stays in one stage for `seconds`.
  std::string receive(double seconds);

  /// In the child: starts a stage, such as "loading the plugin". A signal handler may call it.
  static void announce(std::string_view stage) noexcept;
  /// In the child, on any thread: gives the stage its full time again, as it has made progress.
  static void extend() noexcept;
  /// In the child: exits as a program does, running the destructors of its libraries.
  [[noreturn]] static void leave();

 private:
  /// Whether the pipe has become readable before a stage ran out of time.
  bool wait(double seconds) const;
  /// Kills the child if it still runs, and returns its wait status.
  int reap();

  pid_t pid_ = -1;
  int pipe_ = -1;
  std::string unread_;
};

}  // namespace backplane::conformance
