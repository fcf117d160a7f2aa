// What a long command is doing, as one line on a terminal's stderr. Files and pipes get nothing.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace backplane::cli {

/// Replaces the line. An empty one clears it.
void show_progress(const std::string& line);

/// While it lives, a thread shows the stage and the seconds so far, once one has passed.
class Progress {
 public:
  explicit Progress(std::string stage);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { end(); }

  void set(std::string stage);
  /// Clears the line. Call it before printing.
  void end();

 private:
  void tick();

  std::mutex mutex_;
  std::condition_variable ending_;
  std::string stage_;
  bool ended_ = false;
  std::thread thread_;
};

}  // namespace backplane::cli
