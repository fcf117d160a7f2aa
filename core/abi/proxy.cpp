#include "abi/proxy.hpp"

#include <utility>

namespace bp {
namespace {

constinit thread_local const PollWhileWaiting* innermost = nullptr;

}  // namespace

PollWhileWaiting::PollWhileWaiting(std::function<void()> poll)
    : poll_(std::move(poll)), outer_(std::exchange(innermost, this)) {}

PollWhileWaiting::~PollWhileWaiting() { innermost = outer_; }

void PollWhileWaiting::poll() {
  if (innermost != nullptr) innermost->poll_();
}

}  // namespace bp
