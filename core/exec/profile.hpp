// The time of some traced runs, by kernel.
#pragma once

#include <map>

#include "exec/trace.hpp"

namespace bp {

/// Every figure that it gives is for a mean run. `untraced_ms` is as for bp_profile_report.
class Profile {
 public:
  explicit Profile(const Trace& trace);

  void add(const Profile& more);
  double multiply_adds() const;
  /// Lists the slowest `most` kernels.
  std::string text(double untraced_ms, size_t most) const;
  std::string json(double untraced_ms) const;

 private:
  struct Sum {
    double calls = 0;
    double ms = 0;
  };
  struct Line;

  /// The slowest first.
  std::vector<Line> kernels(double untraced_ms) const;
  static void take_off_tracing(std::vector<Line>& lines, double untraced_ms);
  static std::vector<Line> by_op(const std::vector<Line>& kernels);

  std::map<Work, Sum> sums_;
  size_t runs_ = 1;
};

}  // namespace bp
