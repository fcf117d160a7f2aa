// The timings of one run.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace bp {

class Device;

class Trace {
 public:
  using Clock = std::chrono::steady_clock;

  /// Both record work that began at `start` and has just finished. Null stands for the host.
  void add_kernel(std::string name, std::string ops, const Device& device, Clock::time_point start);
  void add_transfer(std::string_view value, const Device* from, const Device* to,
                    Clock::time_point start);
  /// In Chrome's trace event format, with a track for each device.
  std::string json() const;

 private:
  struct Span {
    const char* category;
    std::string name;
    std::string op;
    std::string device;
    Clock::duration start;
    Clock::duration length;
  };

  void add(const char* category, std::string name, std::string op, std::string device,
           Clock::time_point start);

  Clock::time_point origin_ = Clock::now();
  std::vector<Span> spans_;
  size_t dropped_ = 0;
};

}  // namespace bp
