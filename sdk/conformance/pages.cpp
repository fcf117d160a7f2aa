#include "pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <list>
#include <mutex>
#include <thread>

#include "child.hpp"
#include "stage.hpp"

namespace backplane::conformance {
namespace {

size_t whole_pages(size_t bytes) {
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return (bytes + page - 1) / page * page;
}

/// Fresh pages, in two parts that meet at `cut()`.
class Pages {
 public:
  Pages(size_t before, size_t after) : before_(whole_pages(before)), after_(whole_pages(after)) {
    void* mapped =
        mmap(nullptr, before_ + after_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    cut_ = static_cast<char*>(mapped) + before_;
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(cut_ - before_, before_ + after_); }

  char* cut() const { return cut_; }
  bool holds(const char* address) const {
    return address >= cut_ - before_ && address < cut_ + after_;
  }
  /// Sets the access to the second part, or to the first.
  void allow(bool second, int access) const {
    mprotect(second ? cut_ : cut_ - before_, second ? after_ : before_, access);
  }

 private:
  size_t before_;
  size_t after_;
  char* cut_;
};

/// While it lives, `mend` is shown the address of each fault, on the thread that made it. If it
/// returns true the access is tried again, and otherwise the fault takes its usual course.
class FaultHandler {
 public:
  explicit FaultHandler(std::function<bool(const char*)> mend) : mend_(std::move(mend)) {
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t* fault, void*) {
      const bool sent = fault->si_code <= 0;
      if (!sent && current_->mend_(static_cast<const char*>(fault->si_addr))) return;
      sigaction(SIGSEGV, &current_->before_, nullptr);
      if (sent) raise(SIGSEGV);
    };
    current_ = this;
    sigaction(SIGSEGV, &action, &before_);
  }
  FaultHandler(const FaultHandler&) = delete;
  FaultHandler& operator=(const FaultHandler&) = delete;
  ~FaultHandler() { sigaction(SIGSEGV, &before_, nullptr); }

 private:
  static inline const FaultHandler* current_ = nullptr;
  std::function<bool(const char*)> mend_;
  struct sigaction before_{};
};

/// A thread that does its work once for each request.
class Rival {
 public:
  explicit Rival(const std::function<void()>& work)
      : thread_([this, &work] {
          std::unique_lock lock(mutex_);
          for (;;) {
            changed_.wait(lock, [&] { return busy_ || ending_; });
            if (!busy_) return;
            lock.unlock();
            try {
              if (!error_) work();
            } catch (...) {
              error_ = std::current_exception();
            }
            lock.lock();
            busy_ = false;
            changed_.notify_all();
          }
        }) {}
  Rival(const Rival&) = delete;
  Rival& operator=(const Rival&) = delete;
  ~Rival() { join(); }

  /// Asks for the work and waits for it, unless it has been late before.
  void take_turn(double patience) {
    std::unique_lock lock(mutex_);
    if (late_) return;
    busy_ = true;
    changed_.notify_all();
    if (!changed_.wait_for(lock, std::chrono::duration<double>(patience), [&] { return !busy_; })) {
      late_ = true;
    }
  }

  /// Returns whether it was always in time. Throws what the work threw.
  bool finish() {
    join();
    if (error_) std::rethrow_exception(error_);
    return !late_;
  }

 private:
  void join() {
    std::unique_lock lock(mutex_);
    ending_ = true;
    changed_.notify_all();
    lock.unlock();
    if (thread_.joinable()) thread_.join();
  }

  std::mutex mutex_;  ///< Guards the next three.
  bool busy_ = false;
  bool ending_ = false;
  bool late_ = false;
  std::condition_variable changed_;
  std::exception_ptr error_;
  std::thread thread_;
};

/// A copy of which the first `before` bytes come before the cut of new pages.
Tensor copy_across(const Tensor& tensor, size_t before, std::list<Pages>& pages) {
  const Pages& made = pages.emplace_back(before, tensor.bytes() - before + 1);
  Tensor copy = Tensor::wrap(made.cut() - before, tensor.dtype(), tensor.shape());
  copy.copy_from(tensor);
  return copy;
}

/// A copy that is cut near its middle, at an odd element, so seldom between two rows.
Tensor copy_halved(const Tensor& tensor, std::list<Pages>& pages) {
  const size_t width = tensor.size() == 0 ? 0 : tensor.bytes() / tensor.size();
  return copy_across(tensor, width * ((tensor.size() / 2) | 1U), pages);
}

}  // namespace

void run_fenced(const Inputs& inputs, const Run& run) {
  std::list<Pages> pages;
  std::vector<std::string> stages;
  Inputs copies;
  for (const auto& [name, tensor] : inputs) {
    copies.emplace_back(name, copy_across(tensor, tensor.bytes(), pages));
    pages.back().allow(true, PROT_NONE);
    stages.push_back("reading past the end of its input, " + name);
  }
  const FaultHandler handler([&](const char* address) {
    auto stage = stages.begin();
    for (const Pages& one : pages) {
      if (one.holds(address)) Child::announce(*stage);
      ++stage;
    }
    return false;
  });
  run(copies, {});
}

bool run_paused(const Inputs& inputs, const std::vector<Tensor>& shaped, const Run& run,
                const std::function<void()>& meanwhile, double patience) {
  std::list<Pages> pages;
  Inputs copies;
  std::vector<Tensor> outputs;
  for (const auto& [name, tensor] : inputs) copies.emplace_back(name, copy_halved(tensor, pages));
  for (const Tensor& tensor : shaped) {
    const Tensor& output = outputs.emplace_back(copy_halved(tensor, pages));
    if (output.bytes() > 0) std::memset(output.data(), 0xFF, output.bytes());
  }
  Rival rival(meanwhile);
  const FaultHandler handler([&](const char* address) {
    const auto one = std::ranges::find_if(pages, [&](const Pages& p) { return p.holds(address); });
    if (one == pages.end()) {
      Child::announce("running beside another thread's run");
      return false;
    }
    rival.take_turn(patience);
    one->allow(address >= one->cut(), PROT_READ | PROT_WRITE);
    return true;
  });
  for (const Pages& one : pages) {
    for (const bool second : {false, true}) one.allow(second, PROT_NONE);
  }
  during(kPausedStage, [&] { run(copies, outputs); });
  return rival.finish();
}

}  // namespace backplane::conformance
