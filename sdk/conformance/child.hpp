// A forked process that sends messages back, so that a plugin's crash or hang stays inside it.
#pragma once

#include <sys/types.h>

#include <functional>
#include <stdexcept>
#include <string>

namespace backplane::conformance {

/// The child crashed, hung or exited before it sent the next message. The text says which.
class ChildLost : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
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

  /// The next message. Throws ChildLost if there is none within `seconds`.
  std::string receive(double seconds);

 private:
  /// Kills the child if it still runs, and returns its wait status.
  int reap();

  pid_t pid_ = -1;
  int pipe_ = -1;
  std::string unread_;
};

}  // namespace backplane::conformance
