// Runs an f32 layer with light weights as strips. Windows that lie wholly on the image are read
// where they are, and only those at its edges are gathered.
#pragma once

#include "conv/gatherer.hpp"
#include "conv/method.hpp"
#include "conv/strips.hpp"

namespace backplane::cpu {

class Stream {
 public:
  /// `panels` has the weights of each group.
  Stream(const Machine& machine, const Filter& filter, std::span<const Panels> panels,
         const Window& window, const Operands& operands);

  /// For each thread.
  static size_t scratch_bytes(const Panels& panels);
  /// The places [first, last), on the calling thread.
  void run(size_t first, size_t last, std::byte* scratch) const;

 private:
  static constexpr size_t kMostRuns = 128;

  /// The first pixel of the window at a line's place 0, if no row of that window is padding.
  std::optional<int64_t> origin_of(size_t line) const;
  void run_in_place(int64_t pixel, size_t first, size_t last) const;
  void run_gathered(size_t first, size_t last, std::byte* scratch) const;
  /// Fills in all but the strip's source.
  void multiply(Strip strip, size_t group, size_t place) const;

  const Machine& machine_;
  const Filter& filter_;
  std::span<const Panels> panels_;
  const Window& window_;
  const Operands& operands_;
  Gatherer gatherer_;
  std::array<size_t, kMostRuns> runs_;
  size_t num_runs_ = 0;  ///< Zero if there would be too many.
};

}  // namespace backplane::cpu
