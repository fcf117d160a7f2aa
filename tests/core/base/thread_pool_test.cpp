// What the pool's threads take from their callers, and from a system that is short of memory.
#include "base/thread_pool.hpp"

#include <pthread.h>

#include <catch2/catch_test_macros.hpp>
#include <cfenv>
#include <chrono>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

namespace {

template <class Body>
void loop(bp::ThreadPool& pool, size_t count, Body body) {
  pool.parallel_for(
      count, [](void* user, size_t i, size_t worker) { (*static_cast<Body*>(user))(i, worker); },
      &body);
}

/// While it lives, a new thread asks for a stack that no machine has.
class ThreadsRefused {
 public:
  ThreadsRefused() {
    pthread_getattr_default_np(&before_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, size_t{1} << 60U);
    pthread_setattr_default_np(&huge);
    pthread_attr_destroy(&huge);
  }
  ThreadsRefused(const ThreadsRefused&) = delete;
  ThreadsRefused& operator=(const ThreadsRefused&) = delete;
  ~ThreadsRefused() {
    pthread_setattr_default_np(&before_);
    pthread_attr_destroy(&before_);
  }

 private:
  pthread_attr_t before_{};
};

}  // namespace

TEST_CASE("every worker rounds as the caller of each loop does") {
  constexpr size_t kWorkers = 3;
  bp::ThreadPool pool(kWorkers);
  // A third lies between these two, and nearer to the upper.
  constexpr float kLower = 0x1.555554p-2F;
  constexpr float kUpper = 0x1.555556p-2F;
  for (const int mode : {FE_DOWNWARD, FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD}) {
    std::vector<float> thirds(10 * kWorkers);
    std::atomic<size_t> arrived = 0;
    std::fesetround(mode);
    loop(pool, thirds.size(), [&](size_t index, size_t /*worker*/) {
      for (++arrived; arrived < kWorkers;) std::this_thread::yield();
      const volatile float three = 3;
      thirds[index] = 1 / three;
    });
    CHECK(std::fegetround() == mode);
    std::fesetround(FE_TONEAREST);
    const bool down = mode == FE_DOWNWARD || mode == FE_TOWARDZERO;
    CHECK(thirds == std::vector<float>(thirds.size(), down ? kLower : kUpper));
  }
}

TEST_CASE("a pool that is refused its threads works alone, and gets them later") {
  bp::ThreadPool pool(2);
  {
    const ThreadsRefused refused;
    std::vector<size_t> workers(8, 9);
    loop(pool, workers.size(), [&](size_t index, size_t worker) { workers[index] = worker; });
    CHECK(workers == std::vector<size_t>(8, 0));
  }
  std::atomic<bool> helped = false;
  for (int attempt = 0; attempt < 5000 && !helped; ++attempt) {
    loop(pool, 2, [&](size_t /*index*/, size_t worker) {
      if (worker != 0) helped = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  }
  CHECK(helped);
}

TEST_CASE("a loop keeps to its run's threads, and its workers have the run's duty") {
  bp::ThreadPool pool(5);
  const bp::RunControl control(pool.demand(), {.threads = 2});
  const bp::OnDuty on_duty({&control, true, true});
  std::mutex mutex;
  std::set<size_t> workers;
  std::set<size_t> indices;
  std::set<const bp::RunControl*> runs;
  loop(pool, 100, [&](size_t index, size_t worker) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    const std::scoped_lock lock(mutex);
    workers.insert(worker);
    indices.insert(index);
    runs.insert(bp::current_duty().run);
  });
  CHECK(workers.size() <= 2);
  CHECK(indices.size() == 100);
  CHECK(runs == std::set{&control});
}

TEST_CASE("a run gives way to a higher priority only if the two do not fit side by side") {
  bp::Demand demand(4);
  const bp::RunControl wide(demand, {});
  const bp::RunControl narrow(demand, {.threads = 2});
  CHECK_FALSE(wide.is_outranked());
  {
    const bp::RunControl query(demand, {.threads = 2, .level = bp::kNormalLevel + 1});
    CHECK(wide.is_outranked());
    CHECK_FALSE(narrow.is_outranked());
    CHECK_FALSE(query.is_outranked());
  }
  CHECK_FALSE(wide.is_outranked());
}

TEST_CASE("a loop that is always outranked pauses, and still ends") {
  bp::ThreadPool pool(2);
  const bp::RunControl high(pool.demand(), {.level = bp::kNormalLevel + 1});
  const bp::RunControl low(pool.demand(), {});
  const bp::OnDuty on_duty({&low, true, true});
  const auto start = std::chrono::steady_clock::now();
  std::atomic<size_t> calls = 0;
  std::atomic<bool> at_once = false;
  loop(pool, 4, [&](size_t, size_t) {
    if (std::chrono::steady_clock::now() - start < std::chrono::milliseconds(200)) at_once = true;
    ++calls;
  });
  CHECK(calls == 4);
  CHECK_FALSE(at_once);
}
