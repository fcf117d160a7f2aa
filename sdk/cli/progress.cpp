#include "progress.hpp"

#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "output.hpp"

namespace backplane::cli {
namespace {

bool on_terminal() {
  static const bool terminal = isatty(STDERR_FILENO) != 0;
  return terminal;
}

}  // namespace

void show_progress(const std::string& line) {
  if (on_terminal()) std::fprintf(stderr, "\r\033[K%.79s", line.c_str());
}

Progress::Progress(std::string stage) : stage_(std::move(stage)) {
  if (on_terminal()) thread_ = std::thread([this] { tick(); });
}

void Progress::set(std::string stage) {
  const std::lock_guard lock(mutex_);
  stage_ = std::move(stage);
}

void Progress::end() {
  {
    const std::lock_guard lock(mutex_);
    ended_ = true;
  }
  ending_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Progress::tick() {
  std::unique_lock lock(mutex_);
  size_t seconds = 0;
  while (!ending_.wait_for(lock, std::chrono::seconds(1), [this] { return ended_; })) {
    show_progress(concat(++seconds, " s: ", stage_));
  }
  if (seconds > 0) show_progress("");
}

}  // namespace backplane::cli
