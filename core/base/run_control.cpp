#include "base/run_control.hpp"

#include <ctime>
#include <utility>

#include "base/error.hpp"

namespace bp {
namespace {

constexpr int64_t kMillisecond = 1'000'000;
/// After this long a pause, a run goes on for a while whatever outranks it. So it never starves,
/// and cannot deadlock on a plugin's lock that it holds and the other run needs.
constexpr int64_t kLongestPause = 250 * kMillisecond;
constexpr int64_t kTurn = 10 * kMillisecond;
/// How often a paused thread looks at its cancel flag and its deadline.
constexpr int64_t kNap = 5 * kMillisecond;

constinit thread_local Duty own_duty;

}  // namespace

int64_t now_ns() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (time.tv_sec * 1000 * kMillisecond) + time.tv_nsec;
}

RunControl::RunControl(Demand& demand, const Terms& terms) : demand_(demand), terms_(terms) {
  if (terms_.threads == 0 || terms_.threads > demand.workers_) terms_.threads = demand.workers_;
  // A run from inside another, as a callback may make, must not wait for that one.
  if (const RunControl* outer = own_duty.run) terms_.level = std::max(terms_.level, outer->level());
  if (demand.depth_ != depth_) {
    // The parent's runs do not go on in a forked child.
    const std::scoped_lock lock(demand.renewing_);
    for (size_t level = 0; level < kLevels && demand.depth_ != depth_; ++level)
      demand.counts_[level].threads = 0;
    demand.depth_ = depth_;
  }
  demand.counts_[terms_.level].threads += terms_.threads;
}

RunControl::~RunControl() {
  if (demand_.depth_ != depth_) return;
  demand_.counts_[terms_.level].threads -= terms_.threads;
  if (terms_.level > 0) demand_.ended_.wake();
}

void RunControl::fail_over() const {
  if (!is_late()) fail(BP_CANCELLED, "the run was cancelled");
  const double late_ms =
      (static_cast<double>(now_ns()) - static_cast<double>(terms_.deadline_ns)) / kMillisecond;
  fail(BP_CANCELLED, "the run was cancelled, ", number_text(late_ms, 3), " ms past its deadline");
}

void RunControl::pause() const {
  const auto may_go_on = [this] { return !is_outranked() || is_over(); };
  const int64_t start = now_ns();
  for (int64_t now = start; now >= free_until_ && !may_go_on(); now = now_ns()) {
    if (now - start > kLongestPause) {
      free_until_ = now + kTurn;
      return;
    }
    demand_.ended_.sleep_unless(may_go_on, kNap);
  }
}

Duty current_duty() noexcept { return own_duty; }

OnDuty::OnDuty(const Duty& duty) noexcept
    : place_(&own_duty), before_(std::exchange(*place_, duty)) {}

}  // namespace bp
