// The pools of threads and of memory, queues, and how many threads a process gets.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "base/thread_pool.hpp"
#include "core/loader/scene.hpp"
#include "device/cpu_limits.hpp"
#include "device/runtime.hpp"

using namespace bp;
using namespace scene;

namespace {

constexpr size_t kKiB = 1024;

template <class Body>
void loop(ThreadPool& pool, size_t count, Body body) {
  pool.parallel_for(
      count, [](void* user, size_t i, size_t worker) { (*static_cast<Body*>(user))(i, worker); },
      &body);
}

/// Whether each index ran once, with no worker's number in two calls at a time.
bool loop_is_sound(ThreadPool& pool, size_t count) {
  std::vector<int> visits(count);
  std::vector<std::atomic<int>> inside(pool.workers());
  std::atomic<bool> overlapped = false;
  loop(pool, count, [&](size_t index, size_t worker) {
    if (++inside.at(worker) != 1) overlapped = true;
    ++visits.at(index);
    --inside[worker];
  });
  return !overlapped && visits == std::vector<int>(count, 1);
}

/// Runs one index on each worker, by letting none finish until all have started.
template <class Body>
void on_every_worker(ThreadPool& pool, Body body) {
  std::atomic<size_t> arrived = 0;
  loop(pool, pool.workers(), [&](size_t /*index*/, size_t worker) {
    ++arrived;
    while (arrived < pool.workers()) std::this_thread::yield();
    body(worker);
  });
}

size_t quota_with(const Settings& files) {
  const Folder root;
  for (const auto& [name, text] : files) root.write(name, text);
  return read_cpu_limits(root.path).quota;
}

}  // namespace

TEST_CASE("a loop runs each index once, whatever its size and however many callers there are") {
  for (const size_t workers : {1, 2, 5}) {
    ThreadPool pool(workers);
    std::atomic<int> unsound = 0;
    std::vector<std::thread> callers;
    while (callers.size() < workers + 1) {
      callers.emplace_back([&] {
        for (size_t round = 0; round < 3000; ++round) unsound += !loop_is_sound(pool, round % 13);
      });
    }
    for (std::thread& caller : callers) caller.join();
    CHECK(unsound == 0);
    CHECK(loop_is_sound(pool, 100000));
  }
}

TEST_CASE("the caller is worker 0, nested loops run inline, and workers take no signals") {
  ThreadPool pool(3);
  const auto caller = std::this_thread::get_id();
  std::vector<int> sound(3);
  on_every_worker(pool, [&](size_t worker) {
    const auto self = std::this_thread::get_id();
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    bool right = (self == caller) == (worker == 0) && sigismember(&blocked, SIGINT) == (worker > 0);
    loop(pool, 4, [&](size_t /*index*/, size_t inner) {
      right = right && inner == 0 && std::this_thread::get_id() == self;
    });
    sound[worker] = right;
  });
  CHECK(sound == std::vector<int>{1, 1, 1});
}

TEST_CASE("a loop does not wait for workers that are held up elsewhere") {
  ThreadPool pool(3);
  std::atomic<int> held = 0;
  std::atomic<bool> let_go = false;
  std::thread other([&] {
    on_every_worker(pool, [&](size_t /*worker*/) {
      ++held;
      while (!let_go) usleep(100);
    });
  });
  while (held < 3) usleep(100);
  CHECK(loop_is_sound(pool, 3));
  CHECK(loop_is_sound(pool, 50));
  let_go = true;
  other.join();
}

TEST_CASE("a caller that fell asleep waiting is woken, and so are sleeping workers") {
  ThreadPool pool(2);
  for (int round = 0; round < 3; ++round) {
    bool finished = false;
    on_every_worker(pool, [&](size_t worker) {
      if (worker == 0) return;
      usleep(10000);
      finished = true;
    });
    CHECK(finished);
    usleep(10000);
  }
}

#ifndef __SANITIZE_THREAD__  // ThreadSanitizer cannot start threads in such a child.
TEST_CASE("a forked child gets new workers, and finds unlocked what another thread held",
          "[forks]") {
  auto pool = std::make_unique<ThreadPool>(3);
  on_every_worker(*pool, [](size_t) {});
  CallMutex mutex;
  std::atomic<int> stage = 0;
  std::thread holder([&] {
    const std::lock_guard lock(mutex);
    for (stage = 1; stage == 1;) usleep(100);
  });
  while (stage == 0) usleep(100);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    on_every_worker(*pool, [](size_t) {});
    pool.reset();
    _exit(mutex.try_lock() ? 0 : 1);
  }
  stage = 2;
  holder.join();
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}
#endif

TEST_CASE("the quota is the least of a cgroup's and its parents', rounded down") {
  const std::string v2 = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";
  const auto nested = [&](const char* parent, const char* own) {
    return quota_with({{"proc/self/mountinfo", v2},
                       {"proc/self/cgroup", "0::/pod/app\n"},
                       {"sys/fs/cgroup/pod/cpu.max", parent},
                       {"sys/fs/cgroup/pod/app/cpu.max", own}});
  };
  CHECK(nested("max 100000\n", "250000 100000\n") == 2);
  CHECK(nested("300000 100000\n", "max 100000\n") == 3);
  CHECK(nested("150000 50000\n", "800000 100000\n") == 3);
  CHECK(nested("max 100000\n", "100 0\n") == SIZE_MAX);

  // A v1 container sees the host's name for its cgroup, which is mounted at the top.
  const auto docker = [](const char* quota) {
    return quota_with(
        {{"proc/self/mountinfo", "9 8 0:3 /docker/ab /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"},
         {"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/ab\n"},
         {"cg/cpu/cpu.cfs_quota_us", quota},
         {"cg/cpu/cpu.cfs_period_us", "100000\n"}});
  };
  CHECK(docker("499999\n") == 4);
  CHECK(docker("-1\n") == SIZE_MAX);
  CHECK(quota_with({}) == SIZE_MAX);
}

TEST_CASE("threads are the smaller of affinity and quota, shared among ranks that are not bound") {
  CHECK(thread_count({.affinity = 64, .cpuset = 64, .quota = 3}, 1) == 3);
  CHECK(thread_count({.affinity = 2, .cpuset = 64, .quota = 3}, 1) == 2);
  CHECK(thread_count({.affinity = 64, .cpuset = 64, .quota = 0}, 1) == 1);
  CHECK(thread_count({.affinity = 64, .cpuset = 64}, 4) == 16);
  CHECK(thread_count({.affinity = 8, .cpuset = 64}, 4) == 8);    // Bound to cores of its own.
  CHECK(thread_count({.affinity = 32, .cpuset = 64}, 4) == 16);  // Two ranks to a socket.
  CHECK(thread_count({.affinity = 64, .cpuset = 64, .quota = 8}, 4) == 2);
  CHECK(thread_count({.affinity = 2, .cpuset = 2}, 4) == 1);
}

TEST_CASE("host blocks are aligned, reused, capped while idle, and freed by a trim") {
  const auto memory = std::make_shared<Memory>();
  for (const size_t bytes : {size_t{0}, size_t{1}, 100 * kKiB, (3 * kKiB * kKiB) + 1}) {
    void* first = memory->allocate(bytes)->address().buffer;
    const BufferPtr again = memory->allocate(bytes);
    CHECK(again->address().buffer == first);
    CHECK(reinterpret_cast<uintptr_t>(first) % 256 == 0);
    std::memset(first, 1, bytes);
  }
  for (size_t bytes = 1; bytes < 4 * kKiB * kKiB; bytes += 4099) memory->allocate(bytes);
  CHECK(memory->usage().in_use == 0);
  CHECK(memory->usage().idle <= 2 * memory->usage().peak);
  memory->trim();
  CHECK(memory->usage().idle == 0);
  CHECK_THROWS_WITH(memory->allocate(SIZE_MAX), ContainsSubstring("no memory can hold"));
}

TEST_CASE("a device's idle blocks make way for a request that needs all of its memory") {
  Strings calls;
  {
    Runtime runtime({{"plugin", PROBE}}, keep_calls, &calls);
    const auto memory = runtime.device("probe")->memory();
    for (int i = 0; i < 10; ++i) memory->allocate(256 * kKiB);
    CHECK(std::count(calls.begin(), calls.end(), "alloc probe-0") == 1);
    CHECK(memory->available() == 1024 * kKiB);
    const BufferPtr small = memory->allocate(kKiB);
    const BufferPtr rest = memory->allocate(1023 * kKiB);
    CHECK_THROWS_WITH(memory->allocate(1), "probe:0 cannot allocate 256 B: it is full");
  }
  CHECK(calls.at(calls.size() - 2) == "close probe-0");
}

TEST_CASE("a rank pins memory through its own device only") {
  const Variables variables({{"LOCAL_RANK", "2"}, {"LOCAL_WORLD_SIZE", "4"}});
  Strings calls;
  Runtime runtime({{"plugin", PROBE}, {"probe.devices", "4"}}, keep_calls, &calls);
  CHECK(allocate_staging(runtime.device("probe"), 100)->device() == nullptr);
  CHECK(calls == Strings{"enumerate all", "open probe-2", "pin probe-2"});
}

TEST_CASE("an event orders the work of two devices' queues") {
  Runtime runtime({{"plugin", SIM}, {"sim.devices", "2"}});
  const DevicePtr first = runtime.device("sim:0");
  const DevicePtr second = runtime.device("sim:1");
  const BufferPtr here = first->memory()->allocate(sizeof(int));
  const BufferPtr there = second->memory()->allocate(sizeof(int));
  Queue sender(first);
  Queue receiver(second);
  for (int sent = 1; sent <= 5; ++sent) {
    int received = 0;
    sender.copy(here->address(), {nullptr, &sent}, sizeof sent);
    receiver.wait(sender.record());
    receiver.copy(there->address(), here->address(), sizeof sent);
    receiver.copy({nullptr, &received}, there->address(), sizeof sent);
    receiver.finish();
    CHECK(received == sent);
  }
}
