// A loop's first indices are static, one for each worker, and idle threads steal them; the rest are
// dynamic, and go to whoever asks next.
// A loop with a thread limit has that many static indices, and only their workers join it.
// A thread reads a loop's body only after it has claimed an index, and the loop cannot end before
// that index is done. So the caller never waits for a worker that holds no work.
#include "base/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <memory>
#include <vector>

namespace bp {
namespace {

/// Two cache lines, because CPUs fetch them in pairs.
constexpr size_t kApart = 128;
/// A caller beyond this many at once runs its loop alone.
constexpr size_t kMaxCallers = 8;
constexpr unsigned kStaticBits = 16;
/// Among those bits, for a loop with a thread limit.
constexpr uint64_t kLimited = 1U << (kStaticBits - 1);
static_assert(ThreadPool::kMaxWorkers < kLimited);

thread_local bool inside_loop = false;

/// Paces a thread that polls: it pauses, then offers its CPU to others, and then should sleep.
class Spinner {
 public:
  /// False once it is time to sleep.
  bool spin() {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
    if (++spins_ % kRound != 0) return true;
    const auto now = std::chrono::steady_clock::now();
    if (spins_ == kRound) start_ = now;
    if (now - start_ > kYieldAfter) sched_yield();
    return now - start_ < kSleepAfter;
  }
  /// True once, after a microsecond or two.
  bool ends_first_round() const { return spins_ == kRound; }
  bool ends_round() const { return spins_ % kRound == 0; }

 private:
  static constexpr size_t kRound = 64;
  static constexpr std::chrono::microseconds kYieldAfter{100};
  static constexpr std::chrono::microseconds kSleepAfter{2000};
  size_t spins_ = 0;
  std::chrono::steady_clock::time_point start_;
};

/// Moves a worker that finds itself on its caller's CPU. Schedulers like to wake a thread where its
/// waker runs, and in a virtual machine may leave both there for a second while other CPUs idle.
/// The worker's affinity is put back at once, so nothing stays pinned.
class Migration {
 public:
  void leave(int cpu) {
    if (cpu < 0 || cpu != sched_getcpu()) return;
    const auto now = std::chrono::steady_clock::now();
    if (now - last_ < kInterval) return;
    last_ = now;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < 2) return;
    cpu_set_t others = allowed;
    CPU_CLR(cpu, &others);
    sched_setaffinity(0, sizeof others, &others);
    sched_setaffinity(0, sizeof allowed, &allowed);
  }

 private:
  /// With more threads than CPUs, some must share one.
  static constexpr std::chrono::milliseconds kInterval{2};
  std::chrono::steady_clock::time_point last_;
};

/// Where one caller at a time publishes its loop.
class JobSlot {
 public:
  JobSlot(size_t workers, size_t number) : number_(number), claims_(workers) {}

  bool try_acquire() {
    return !busy_.load(std::memory_order_relaxed) &&
           !busy_.exchange(true, std::memory_order_acquire);
  }
  void release() { busy_.store(false, std::memory_order_release); }

  /// The latest loop's serial number, above its number of static indices.
  uint64_t epoch() const { return epoch_.load(); }
  static size_t static_count(uint64_t epoch) { return epoch % kLimited; }
  /// A worker's static index, which the loop may not have. Limited loops in different slots count
  /// from different workers, so that they run side by side.
  size_t index_of(uint64_t epoch, size_t worker) const {
    if ((epoch & kLimited) == 0 || number_ == 0) return worker;
    const size_t others = claims_.size() - 1;
    const size_t first = number_ * (static_count(epoch) - 1) % others;
    return 1 + ((worker - 1 + others - first) % others);
  }
  bool includes(uint64_t epoch, size_t worker) const {
    return index_of(epoch, worker) < static_count(epoch);
  }
  int callers_cpu() const { return cpu_.load(std::memory_order_relaxed); }

  uint64_t post(size_t count, ThreadPool::Body body, void* user, const Duty& duty) {
    const size_t threads = duty.threads(claims_.size());
    const size_t statics = std::min(count, threads);
    const uint64_t epoch =
        (++serial_ << kStaticBits) | (threads < claims_.size() ? kLimited : 0) | statics;
    duty_ = duty;
    body_ = body;
    user_ = user;
    count_ = count;
    fegetmode(&mode_);
    cpu_.store(sched_getcpu(), std::memory_order_relaxed);
    has_dynamic_.store(count > statics, std::memory_order_relaxed);
    if (count > statics) dynamic_left_.store(count - statics, std::memory_order_release);
    epoch_.store(epoch);
    return epoch;
  }

  /// The caller's part: its own index, dynamic ones, and those of workers that have not turned up.
  void lead(uint64_t epoch) {
    compute(0, 0);
    due_ += count_ - 1 - take_dynamic(epoch, 0);
    if (finished_.load() == due_) return;
    due_ -= take_unclaimed(epoch, 0);
    const auto done = [this] { return finished_.load() == due_; };
    for (Spinner spinner; !done();) {
      if (!spinner.spin() || (spinner.ends_round() && duty_.pauses && duty_.run->is_outranked()))
        caller_.sleep_unless(done);
    }
  }

  void join(uint64_t epoch, size_t worker) {
    const size_t index = index_of(epoch, worker);
    const size_t statics = take_static(epoch, index, worker);
    report(statics + take_dynamic(epoch, worker));
    // The caller has probably looked at this claim. Fetch its cache line back while there is time.
    claims_[index].taken_in.fetch_add(0, std::memory_order_relaxed);
  }
  void steal(uint64_t epoch, size_t worker) { report(take_unclaimed(epoch, worker)); }

 private:
  struct alignas(kApart) Claim {
    std::atomic<uint64_t> taken_in = 0;  ///< The epoch of the last loop that used it.
  };

  /// In the caller's floating-point mode, so that a result does not depend on who took its index.
  void compute(size_t index, size_t worker) {
    duty_.give_way();
    if (worker == 0) return body_(user_, index, 0);
    fesetmode(&mode_);
    const OnDuty on_duty(duty_);
    body_(user_, index, worker);
  }

  /// A late thread fails here, since every static index of a finished loop has been taken.
  size_t take_static(uint64_t epoch, size_t index, size_t worker) {
    std::atomic<uint64_t>& taken_in = claims_[index].taken_in;
    uint64_t last = taken_in.load(std::memory_order_relaxed);
    while (last < epoch) {
      if (taken_in.compare_exchange_weak(last, epoch, std::memory_order_relaxed)) {
        compute(index, worker);
        return 1;
      }
    }
    return 0;
  }

  size_t take_unclaimed(uint64_t epoch, size_t worker) {
    size_t taken = 0;
    for (size_t index = 1; index < static_count(epoch); ++index)
      taken += take_static(epoch, index, worker);
    return taken;
  }

  /// A late thread may still get one index of a later loop, which is as good.
  size_t take_dynamic(uint64_t epoch, size_t worker) {
    if (!has_dynamic_.load(std::memory_order_relaxed)) return 0;
    size_t taken = 0;
    for (; epoch_.load(std::memory_order_relaxed) == epoch; ++taken) {
      const int64_t left = dynamic_left_.fetch_sub(1, std::memory_order_acquire);
      if (left <= 0) break;
      compute(count_ - left, worker);
    }
    return taken;
  }

  void report(size_t indices) {
    if (indices == 0) return;
    finished_ += indices;
    caller_.wake();
  }

  // Written by the caller, and polled by the workers.
  alignas(kApart) std::atomic<uint64_t> epoch_ = 0;
  ThreadPool::Body body_ = nullptr;
  void* user_ = nullptr;
  size_t count_ = 0;
  femode_t mode_{};
  Duty duty_;
  std::atomic<bool> has_dynamic_ = false;
  std::atomic<int> cpu_ = -1;
  const size_t number_;
  std::vector<Claim> claims_;

  alignas(kApart) std::atomic<int64_t> dynamic_left_ = 0;

  // Written by the workers, and polled by the caller. It counts over all loops.
  alignas(kApart) std::atomic<uint64_t> finished_ = 0;
  EventCount caller_;

  // Only for callers.
  alignas(kApart) std::atomic<bool> busy_ = false;
  uint64_t serial_ = 0;
  uint64_t due_ = 0;
};

/// While it lives, new threads leave the application's signals to the application's threads.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    // Blocking a fault would kill the process without running its crash handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
      sigdelset(&blocked, fault);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

/// The threads of one process for one priority, and their job slots.
class ThreadPool::Team {
 public:
  Team(size_t workers, const Demand& demand, size_t level)
      : demand_(demand), level_(level), wanted_(workers - 1) {
    while (slots_.size() < std::min(workers, kMaxCallers)) {
      slots_.push_back(std::make_unique<JobSlot>(workers, slots_.size()));
    }
    threads_.reserve(wanted_);
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  ~Team() {
    if (!in_this_process()) return;
    stopping_ = true;
    idle_.wake();
    for (const pthread_t thread : threads_) pthread_join(thread, nullptr);
  }

  bool in_this_process() const { return depth_ == fork_depth(); }

  /// False, with nothing done, if every job slot is in use.
  bool run(size_t count, Body body, void* user, const Duty& duty) {
    if (made_.load(std::memory_order_relaxed) < wanted_) make_threads();
    for (const auto& slot : slots_) {
      if (!slot->try_acquire()) continue;
      const uint64_t epoch = slot->post(count, body, user, duty);
      // A worker that was started or woken on this CPU needs a moment of it to migrate.
      if (idle_.wake() || started_.load(std::memory_order_relaxed) < made_) sched_yield();
      slot->lead(epoch);
      slot->release();
      return true;
    }
    return false;
  }

  /// The parent process's team, which other threads may still be looking at.
  std::unique_ptr<Team> inherited;

 private:
  using Epochs = std::array<uint64_t, kMaxCallers>;

  static constexpr std::chrono::milliseconds kRetryAfter{100};

  /// If the system refuses a thread, the others steal its index until a later loop can have it.
  void make_threads() {
    if (making_.exchange(true, std::memory_order_acquire)) return;
    if (const auto now = std::chrono::steady_clock::now(); now >= next_try_) {
      next_try_ = now + kRetryAfter;
      const SignalsBlocked blocked;
      pthread_t thread{};
      while (threads_.size() < wanted_ && pthread_create(&thread, nullptr, enter, this) == 0) {
        threads_.push_back(thread);
        ++made_;
      }
    }
    making_.store(false, std::memory_order_release);
  }

  static void* enter(void* self) {
    pthread_setname_np(pthread_self(), "backplane");
    inside_loop = true;
    auto& team = *static_cast<Team*>(self);
    team.serve(++team.started_);
    return nullptr;
  }

  void serve(size_t worker) {
    Epochs seen{};
    Migration migration;
    Spinner spinner;
    while (!stopping_.load(std::memory_order_relaxed)) {
      if (join_new_loops(seen, migration, worker)) {
        spinner = {};
      } else if (!spinner.spin() || (spinner.ends_round() && demand_.crowds(level_))) {
        idle_.sleep_unless([&] { return stopping_ || has_new_loops(seen); });
        spinner = {};
      } else if (spinner.ends_first_round()) {
        // Not sooner, or it would race a free worker for that worker's own index.
        for (size_t i = 0; i < slots_.size(); ++i) {
          if (slots_[i]->includes(seen[i], worker)) slots_[i]->steal(seen[i], worker);
        }
      }
    }
  }

  bool join_new_loops(Epochs& seen, Migration& migration, size_t worker) {
    bool any = false;
    for (size_t i = 0; i < slots_.size(); ++i) {
      const uint64_t epoch = slots_[i]->epoch();
      if (epoch == seen[i]) continue;
      seen[i] = epoch;
      any = true;
      migration.leave(slots_[i]->callers_cpu());
      if (slots_[i]->includes(epoch, worker)) slots_[i]->join(epoch, worker);
    }
    return any;
  }

  bool has_new_loops(const Epochs& seen) const {
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i]->epoch() != seen[i]) return true;
    }
    return false;
  }

  const Demand& demand_;
  const size_t level_;
  const uint32_t depth_ = fork_depth();
  std::vector<std::unique_ptr<JobSlot>> slots_;
  const size_t wanted_;
  std::atomic<bool> making_ = false;  ///< Guards the next two.
  std::vector<pthread_t> threads_;
  std::chrono::steady_clock::time_point next_try_;
  std::atomic<size_t> made_ = 0;
  std::atomic<size_t> started_ = 0;
  std::atomic<bool> stopping_ = false;
  EventCount idle_;
};

ThreadPool::~ThreadPool() {
  for (const auto& team : teams_) delete team.load();
}

ThreadPool::Team* ThreadPool::start(size_t level) noexcept {
  std::atomic<Team*>& current = teams_[level];
  Team* team = current.load(std::memory_order_acquire);
  if (team != nullptr && team->in_this_process()) return team;
  try {
    const std::lock_guard lock(starting_);
    if (current != team) return current;
    auto* fresh = new Team(workers_, demand_, level);
    fresh->inherited.reset(team);
    current = fresh;
    return fresh;
  } catch (const std::exception&) {
    return nullptr;
  }
}

void ThreadPool::parallel_for(size_t count, Body body, void* user) noexcept {
  const bool nested = inside_loop;
  inside_loop = true;
  const Duty duty = current_duty();
  const bool alone = nested || count < 2 || duty.threads(workers_) < 2;
  Team* team = alone ? nullptr : start(duty.run == nullptr ? kNormalLevel : duty.run->level());
  if (team == nullptr || !team->run(count, body, user, duty)) {
    for (size_t index = 0; index < count; ++index) {
      duty.give_way();
      body(user, index, 0);
    }
  }
  inside_loop = nested;
}

}  // namespace bp
