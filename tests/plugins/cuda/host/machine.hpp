// A pretend machine with NVIDIA GPUs, served by the host: the state behind the driver, cuBLASLt and
// cuDNN functions of this folder. It shows that the plugin keeps their documented rules. It is not
// a GPU, and says nothing of speed.
//
// It is strict where hardware is lucky. Queued work runs only when someone waits for it; device
// memory can be touched only by work on its own device, and starts poisoned; a broken rule that
// CUDA would not report aborts the process.
//
//   HOST_CUDA_DEVICES     a list of gpu, mig, turing and old. Default: gpu,gpu
//   HOST_CUDA_MEMORY      the bytes of each
//   HOST_CUDA_PROCESSORS  the multiprocessors of each. Default: 4
//   HOST_CUDA_WITHOUT     what is missing: libcuda, libcublasLt, libcudnn, or any longer name
//   HOST_CUDA_DECLINES    fused: the libraries have no epilogues; conv: cuDNN has no algorithm;
//                         nan: its fused call keeps no NaN; int8: cuBLASLt has no such algorithm
//   HOST_CUDA_LOG         a file that gets a line for each context, launch, copy, wait and so on
//   CUDA_VISIBLE_DEVICES  as NVIDIA documents it
#pragma once

#include <cuda.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

/// A device and its primary context.
struct CUctx_st {
  int number = 0;  // In the machine; its ordinal is its place among the visible ones.
  std::string kind;
  int retained = 0;
  char* memory = nullptr;
  size_t reached = 0;
  size_t in_use = 0;
  std::map<char*, size_t> allocations;
  /// Each thread's default stream, and the legacy one under the id of no thread.
  std::map<std::thread::id, CUstream> default_streams;

  int capability() const { return kind == "old" ? 70 : (kind == "turing" ? 75 : 90); }
};

namespace host_cuda {

using Work = std::function<void()>;

/// The work of one stream. Events keep it alive.
struct Queue {
  struct Entry {
    Work work;
    std::shared_ptr<Queue> awaited;  // If set, the entry waits for `position` entries of it.
    size_t position = 0;
  };
  CUctx_st* context = nullptr;
  std::deque<Entry> pending;
  size_t done = 0;

  size_t queued() const { return done + pending.size(); }
};

}  // namespace host_cuda

struct CUgraph_st {
  std::vector<host_cuda::Work> work;
  CUctx_st* context = nullptr;
  std::thread::id thread;
  bool spoiled = false;
};

struct CUstream_st {
  std::shared_ptr<host_cuda::Queue> queue;
  std::unique_ptr<CUgraph_st> capture;
  bool is_default = false;
  bool blocking = false;
};

namespace host_cuda {

[[noreturn]] void violation(const std::string& rule);
std::string setting(const char* name, const char* absent = "");
void log(const std::string& line);

/// The contexts that this thread has pushed.
std::vector<CUctx_st*>& context_stack();
CUctx_st* current_context();

/// Holds the lock of the whole machine. Every function of the libraries makes one.
class Machine {
 public:
  Machine();

  void start();
  /// Never, in a child of the process that started it.
  bool started() const;
  const std::vector<CUctx_st*>& visible() const;
  CUuuid uuid(const CUctx_st& device) const;
  size_t capacity() const;

  /// Null if the device is full.
  void* allocate(CUctx_st& device, size_t bytes);
  bool free(CUctx_st& device, void* buffer);
  /// The device and allocation that an address is in; all null if there is none.
  struct Place {
    CUctx_st* device = nullptr;
    char* start = nullptr;
    size_t size = 0;
  };
  Place find(const void* address) const;
  bool holds(const CUctx_st* device, const void* address, size_t bytes) const;
  /// Lets the host touch a device's memory, or stops it.
  static void expose(const CUctx_st& device, bool exposed);

  std::map<char*, size_t>& pinned();
  bool is_pinned(const void* address);

  std::vector<CUstream_st*>& streams();
  CUstream create_stream(CUctx_st& device);
  /// Turns the names of the current context's default streams into the streams themselves.
  void resolve(CUstream& stream);
  /// Resolves the stream, and says whether it exists and belongs to the current context.
  bool is_current(CUstream& stream);
  static void enqueue(CUstream_st& stream, Work work);
  static void run_until(Queue& queue, size_t position);
  /// As freeing memory does.
  void finish_device(const CUctx_st* device);
  /// For calls that are illegal while this thread captures: spoils the capture, if there is one.
  bool spoils_capture();
  /// Spoils the captures of every thread on a device, or those of its blocking streams.
  bool spoils_captures_on(const CUctx_st& device, bool blocking_only);

 private:
  struct State;
  static State& shared_state();

  State& state_;
  std::lock_guard<std::mutex> lock_;
};

}  // namespace host_cuda
