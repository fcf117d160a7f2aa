// Running one piece of work on several threads at once.
#pragma once

#include <exception>
#include <functional>
#include <latch>
#include <thread>
#include <vector>

namespace backplane::conformance {

/// Calls `work(thread)` on four new threads that start together, and rethrows the first failure.
inline void on_threads(const std::function<void(size_t)>& work) {
  constexpr size_t kThreads = 4;
  std::exception_ptr errors[kThreads];
  std::latch start(kThreads);
  std::vector<std::thread> threads;
  for (size_t i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      start.arrive_and_wait();
      try {
        work(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace backplane::conformance
