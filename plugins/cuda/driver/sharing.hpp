// Whether anything else in the process uses a GPU's primary context. While a stream is being
// captured, CUDA fails every thread's attempt to wait for the whole device, such as
// torch.cuda.synchronize(). So a capture is safe only in a context that is ours alone.
#pragma once

#include <atomic>
#include <mutex>

namespace bp_cuda {

/// What every runtime of the process knows about one device.
class Sharing {
 public:
  /// `active` says whether the primary context is open. It counts on the first call only: later,
  /// we or a library that we loaded may be the ones that hold it.
  static Sharing& of(int device, bool active);

  bool is_shared() const;
  /// The application has given us a stream or memory of its own. Waits for a capture to end.
  void note_application();
  /// Held through a capture, and while we wait for the whole device ourselves.
  std::unique_lock<std::mutex> exclude_captures() { return std::unique_lock(capturing_); }

 private:
  explicit Sharing(bool shared) : shared_(shared) {}

  std::atomic<bool> shared_;
  std::mutex capturing_;
};

}  // namespace bp_cuda
