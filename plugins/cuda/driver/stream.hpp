// A CUDA stream, which is the plugin's queue, with its events and recorded graphs.
#pragma once

#include <cstdint>
#include <memory>

#include "driver/context.hpp"
#include "driver/faults.hpp"

struct CUevent_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUstream_st;

namespace bp_cuda {

template <Kernel>
struct Argument;
#define BP_KERNEL_ARGUMENT(family, name, Params) \
  template <>                                    \
  struct Argument<Kernel::name> {                \
    using Type = Params;                         \
  };
BP_CUDA_KERNELS(BP_KERNEL_ARGUMENT)
#undef BP_KERNEL_ARGUMENT

class Stream {
 public:
  /// Uses the application's stream, or makes one if `native` is null.
  Stream(const Context& context, void* native);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  const Context& context() const { return context_; }
  /// For a call of the driver or a library. Refuses while a graph is being built without capture.
  CUstream_st* native() const;
  const std::shared_ptr<Faults>& faults() const { return faults_; }
  Fault* fault_word() const { return faults_->device_word(); }

  /// Queues a kernel. With no blocks, does nothing.
  template <Kernel K>
  void launch(const typename Argument<K>::Type& params, int64_t blocks, int threads = kBlock) {
    launch(K, &params, blocks, threads);
  }
  /// Queues a kernel whose threads share `count` items between them.
  template <Kernel K>
  void for_each(const typename Argument<K>::Type& params, int64_t count) {
    launch(K, &params, blocks_for(count), kBlock);
  }

 private:
  friend class Recording;

  static int64_t blocks_for(int64_t count);
  void launch(Kernel kernel, const void* params, int64_t blocks, int threads);

  const Context& context_;
  std::shared_ptr<Faults> faults_;
  CUstream_st* stream_;
  bool owned_;
  /// Takes the place of the application's stream in a capture, which would otherwise swallow what
  /// its other threads queue there, and forbid their use of the default stream.
  CUstream_st* recorder_ = nullptr;
  std::unique_lock<std::mutex> capturing_;
  CUgraph_st* building_ = nullptr;
  CUgraphNode_st* last_node_ = nullptr;
};

/// Passes when the work queued before it is done.
class Event {
 public:
  explicit Event(Stream& stream);
  /// On a stream that has none of our kernels.
  Event(const Context& context, CUstream_st* stream);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  /// Blocks the caller, and throws if the work failed.
  void wait() const;
  /// Makes the later work of a stream of any device wait. `owner` is that stream's context.
  void hold_back(const Context& owner, CUstream_st* stream) const;

 private:
  void record(CUstream_st* stream);

  const Context& context_;
  std::shared_ptr<Faults> faults_;
  Faults::Mark mark_;
  CUevent_st* event_ = nullptr;
};

/// A CUDA graph of the work that was queued between `begin` and the constructor.
class Recording {
 public:
  /// Takes in any work, by capturing the stream. See sharing.hpp for the harm that this can do.
  static void begin_capture(Stream& stream);
  /// Captures if that is safe. If not, takes in our own kernels and refuses any other work.
  static void begin(Stream& stream);
  explicit Recording(Stream& stream);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  void replay(Stream& stream) const;

 private:
  const Context& context_;
  std::shared_ptr<Faults> faults_;  // Its kernels hold the address of the word.
  CUgraphExec_st* graph_ = nullptr;
};

}  // namespace bp_cuda
