// How a kernel reports bad data, such as an index out of range, without a trap: a trap would end
// CUDA for the whole process.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "driver/context.hpp"

namespace bp_cuda {

/// A word of host memory that the kernels of one stream write, and that waiting reads.
class Faults {
 public:
  /// The work between two discoveries of a fault.
  struct Period {
    Fault fault = Fault::none;
    uint64_t sound_until = 0;  // The latest mark that was seen to pass with no fault.
  };
  /// A point in the stream.
  struct Mark {
    std::shared_ptr<Period> period;
    uint64_t number = 0;
  };

  explicit Faults(const Context& context);
  Faults(const Faults&) = delete;
  Faults& operator=(const Faults&) = delete;
  ~Faults();

  /// For kernels.
  Fault* device_word() const { return device_word_; }
  Mark mark();
  /// Throws BP_INVALID if the work before a mark, which has finished, may have had a fault. The
  /// word does not say which kernel wrote it, so runs that overlap a faulty one fail with it.
  void require_sound(const Mark& mark);

 private:
  const Context& context_;
  void* host_word_ = nullptr;
  Fault* device_word_ = nullptr;
  std::mutex mutex_;
  std::shared_ptr<Period> period_ = std::make_shared<Period>();
  uint64_t marks_ = 0;
};

}  // namespace bp_cuda
