// One segment at one set of shapes: the calls, the copies, and where each value lies.
#pragma once

#include "base/arena.hpp"
#include "exec/executable.hpp"
#include "exec/slot.hpp"
#include "exec/streams.hpp"
#include "exec/trace.hpp"

namespace bp {

/// With the option `guard`, this many bytes before and after each output are watched.
constexpr size_t kGuardBytes = kArenaAlignment;

/// Thrown when a node that stands for several of the file's refuses its shapes. They may not.
struct MergedNodeError : Error {
  explicit MergedNodeError(const Error& error) : Error(error) {}
};

/// The memory of a value and its views, in one space.
struct Storage {
  enum class Kind {
    arena,
    input,   ///< The buffer of the slot `value`.
    output,  ///< Allocated by each run, for the slot `value`.
    fixed,   ///< Elements that the shape rules worked out, or a constant under a view.
  };

  Kind kind = Kind::arena;
  Device* space = nullptr;
  size_t bytes = 0;
  ValueId value = kAbsent;
  ArenaBlock block;
  BufferPtr buffer;  ///< Always for a fixed one; during a run for an input or output.
  Address address;   ///< During a run.
};

/// A kernel's call or, without a kernel, a copy. Storages go by index.
struct Action {
  struct Binding {
    int32_t entry;
    int32_t storage;
    bool overwrites = false;  ///< An output in the memory of an input.
  };

  const Kernel* kernel = nullptr;
  Streams::Lane* lane = nullptr;
  Frame frame;
  std::shared_ptr<const KernelState> specialized;
  std::vector<Binding> bindings;
  std::vector<int32_t> data_shaped;  ///< The entries that the kernel must give a shape.
  int32_t scratch = -1;
  bool reads_host = false;  ///< It reads host memory that queued copies may write.

  std::string_view value_name;
  int32_t from = -1;
  int32_t to = -1;
  bool overlaps = false;  ///< A copy to a peer, during which its source goes on working.
  Trace::Mark mark;
};

/// An output that its kernel can make by adding to an input's buffer.
struct Append {
  size_t action;
  int32_t input_entry;
  int32_t output_entry;
  int32_t input_storage;
  int32_t output_storage;
  std::weak_ptr<Buffer> in_place = {};  ///< What the last run that moved nothing appended to.
};

/// Actions in a row on one device whose addresses are the same in every run, so that it can record
/// and replay them.
struct CaptureRange {
  size_t begin = 0;
  size_t end = 0;
  uint64_t generation = 0;  ///< Of the streams, when it last ran.
  std::unique_ptr<KernelState> recording;
  bool refused = false;
};

struct Schedule {
  struct Result {
    ValueId value;
    int32_t storage;
    DType dtype;
    Shape shape;
  };

  std::vector<Storage> storages;
  std::vector<Action> actions;
  std::vector<Result> results;
  std::vector<Append> appends;
  std::vector<CaptureRange> captures;
  /// In place of those, for a run whose appends all stay within the shapes of their inputs.
  std::vector<CaptureRange> captures_with_appends;
  std::vector<std::pair<Device*, size_t>> arena_sizes;
  Device* peer = nullptr;  ///< A device that the host copies to or from.

  /// About how much memory it holds between runs.
  size_t own_bytes() const;
  /// In bytes.
  size_t largest_value() const;
};

/// `slots` has the segment's inputs; `elements` has host copies of those whose elements matter, in
/// order. Throws Refused if kernels turn down their shapes.
Schedule make_schedule(const Executable& executable, const PreparedGraph& graph,
                       const PreparedSegment& segment, std::span<const Slot> slots,
                       std::span<const Tensor> elements, Streams& streams);

}  // namespace bp
