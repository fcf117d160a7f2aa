#include "exec/playback.hpp"

#include <algorithm>

#include "base/interrupt.hpp"
#include "exec/carried.hpp"
#include "exec/guard.hpp"
#include "exec/reseed.hpp"

namespace bp {
namespace {

using Kind = Storage::Kind;

/// Gives buffers to the outputs whose shapes the kernel finds out.
class RunServices : public KernelServices {
 public:
  RunServices(Action& action, std::span<Slot> slots, Streams& streams)
      : KernelServices(*action.kernel), action_(action), slots_(slots), streams_(streams) {}

  void output(int32_t entry, DType dtype, int32_t rank, const int64_t* dims) override {
    const AbiGraph::Entry& known = action_.kernel->abi().entry(entry);
    bp_value& value = action_.frame[entry];
    const std::span shape(dims, std::max(rank, 0));
    if (!known.output || rank < 0 || static_cast<bp_dtype>(dtype) != value.dtype) {
      fail(BP_INVALID, "value ", entry, " is not an output of dtype ", dtype);
    }
    if (std::ranges::find(action_.data_shaped, entry) == action_.data_shaped.end()) {
      if (std::ranges::equal(shape, std::span(value.shape, value.rank))) return;
      fail(BP_INVALID, "value ", entry, " has the shape ", std::span(value.shape, value.rank),
           ", not ", shape);
    }
    Slot& slot = slots_[known.value];
    Device* space = action_.kernel->space();
    const size_t bytes = byte_count(dtype, shape);
    streams_.retire(slot.tensor.buffer);
    slot.tensor.buffer = allocate(space, bytes);
    slot.tensor.dtype = dtype;
    slot.tensor.shape.assign(shape.begin(), shape.end());
    slot.fresh = true;
    value.rank = rank;
    value.shape = slot.tensor.shape.data();
    value.buffer = slot.tensor.buffer->address().buffer;
    value.offset = slot.tensor.buffer->address().offset;
  }

  /// Set if the device had no room for an output, whatever the kernel then makes of that.
  std::optional<DeviceFull> full;

 private:
  /// Unlike Streams::allocate, it never waits for the queue, since the plugin is in a call.
  BufferPtr allocate(Device* space, size_t bytes) {
    if (space == nullptr) return streams_.allocate(nullptr, bytes);
    try {
      return space->memory()->allocate(bytes);
    } catch (const Error& error) {
      if (error.status() == BP_OUT_OF_MEMORY) full.emplace(space, bytes, error.what());
      throw;
    }
  }

  Action& action_;
  std::span<Slot> slots_;
  Streams& streams_;
};

class Player {
 public:
  Player(Schedule& schedule, std::span<Slot> slots, std::span<const Destination> destinations,
         uint64_t draw, const Run& run)
      : schedule_(schedule),
        slots_(slots),
        destinations_(destinations),
        draw_(draw),
        run_(run),
        streams_(run.streams) {}

  void play() {
    bool in_place = !schedule_.appends.empty();
    for (Append& append : schedule_.appends) in_place = place_append(append) && in_place;
    place_storages();
    if (run_.trace != nullptr && !schedule_.actions.empty()) run_.trace->end_core();
    size_t next = 0;
    for (CaptureRange& range : in_place ? schedule_.captures_with_appends : schedule_.captures) {
      perform(next, range.begin);
      perform(range);
      next = range.end;
    }
    perform(next, schedule_.actions.size());
    streams_.join_sends();
    for (const Schedule::Result& result : schedule_.results) {
      const Storage& storage = schedule_.storages[result.storage];
      Slot& slot = slots_[result.value];
      slot.tensor.dtype = result.dtype;
      slot.tensor.shape = result.shape;
      slot.tensor.buffer = storage.buffer;
      slot.fresh = storage.kind == Kind::output;
    }
    for (Storage& storage : schedule_.storages) {
      if (storage.kind == Kind::input || storage.kind == Kind::output)
        streams_.retire(storage.buffer);
    }
  }

 private:
  const Destination* destination(ValueId value) const {
    const auto found = std::ranges::lower_bound(destinations_, value, {}, &Destination::value);
    return found == destinations_.end() || found->value != value ? nullptr : &*found;
  }

  /// Returns whether the output has the buffer and the shape of the input.
  bool place_append(Append& append) {
    Frame& frame = schedule_.actions[append.action].frame;
    const Storage& input = schedule_.storages[append.input_storage];
    Storage& output = schedule_.storages[append.output_storage];
    bp_value& longer = frame[append.output_entry];
    Slot& past = slots_[input.value];
    const Destination* wanted = destination(output.value);
    if (input.kind != Kind::input) make_dense(past, streams_);
    frame[append.input_entry].strides = past.strides.empty() ? nullptr : past.strides.data();
    longer.strides = nullptr;
    if (output.kind != Kind::output || wanted == nullptr || wanted->carried_to != input.value)
      return false;
    Shape& strides = slots_[output.value].strides;
    const std::span shape(longer.shape, longer.rank);
    output.buffer = CarriedState::extend(past, shape, output.space, strides, streams_);
    if (!strides.empty()) longer.strides = strides.data();
    if (output.buffer != past.tensor.buffer || !strides.empty()) return false;
    if (append.in_place.lock() != output.buffer) {
      append.in_place = output.buffer;
      for (CaptureRange& range : schedule_.captures_with_appends) range.generation = 0;
    }
    return true;
  }

  BufferPtr output_buffer(const Storage& storage) const {
    const Destination* wanted = destination(storage.value);
    const Tensor* given = wanted == nullptr ? nullptr : wanted->tensor;
    if (given != nullptr && given->buffer->device().get() == storage.space &&
        given->bytes() == storage.bytes) {
      return given->buffer;
    }
    return streams_.allocate(storage.space, storage.bytes);
  }

  void place_storages() {
    for (const auto& [space, bytes] : schedule_.arena_sizes) {
      const Address base = streams_.arena(space, bytes, schedule_.peer);
      const size_t lead = run_.executable.guarded() ? kGuardBytes : 0;
      for (Storage& storage : schedule_.storages) {
        if (storage.kind != Kind::arena || storage.space != space) continue;
        storage.address = {space, base.buffer, base.offset + storage.block.offset + lead};
      }
    }
    for (Storage& storage : schedule_.storages) {
      if (storage.kind == Kind::input) storage.buffer = slots_[storage.value].tensor.buffer;
      if (storage.kind == Kind::output && !storage.buffer) storage.buffer = output_buffer(storage);
      if (storage.buffer) storage.address = storage.buffer->address();
    }
  }

  void call(Action& action) {
    for (const Action::Binding& binding : action.bindings) {
      const Address& address = schedule_.storages[binding.storage].address;
      action.frame[binding.entry].buffer = address.buffer;
      action.frame[binding.entry].offset = address.offset;
    }
    for (const int32_t entry : action.data_shaped) {
      action.frame[entry].rank = -1;
      action.frame[entry].buffer = nullptr;
    }
    RunServices services(action, slots_, streams_);
    bp_call arguments = action.kernel->call(action.frame, action.specialized.get(), services);
    arguments.queue = action.lane->queue->handle();
    std::optional<ReseededGraph> reseeded;
    if (draw_ > 0 && action.kernel->is_random())
      arguments.graph = reseeded.emplace(*arguments.graph, draw_).get();
    if (action.scratch >= 0) {
      arguments.scratch = schedule_.storages[action.scratch].address.buffer;
      arguments.scratch_offset = schedule_.storages[action.scratch].address.offset;
    }
    if (action.reads_host) streams_.before_host_work(*action.lane);
    action.lane->busy = true;
    try {
      const uint64_t traits = action.kernel->device()->target().info.traits;
      const OnDuty on_duty({&run_.control, true, (traits & BP_DEVICE_CONCURRENT) != 0});
      action.kernel->run(arguments);
    } catch (const Error& error) {
      if (error.status() == BP_CANCELLED) run_.control.check();
      if (services.full) throw DeviceFull(*services.full);
      throw;
    }
    streams_.after_kernel(*action.lane);
    for (const int32_t entry : action.data_shaped) {
      if (action.frame[entry].rank >= 0) continue;
      fail(BP_FAILED, action.kernel->device()->name(), " gave no shape to an output of ",
           quote(action.kernel->lead().name));
    }
  }

  void perform(Action& action) {
    if (action.kernel == nullptr) {
      const Storage& from = schedule_.storages[action.from];
      const Address& to = schedule_.storages[action.to].address;
      if (action.overlaps) return streams_.send(to, from.address, from.bytes);
      return streams_.copy(to, from.address, from.bytes);
    }
    if (run_.executable.guarded()) poison(schedule_, action, streams_);
    call(action);
    if (run_.executable.guarded()) check_guards(schedule_, action, streams_);
  }

  Work work_of(const Action& action) const {
    if (action.kernel != nullptr) return kernel_work(*action.kernel, *action.frame.graph());
    const Storage& from = schedule_.storages[action.from];
    return transfer_work(action.value_name, from.bytes, from.space,
                         schedule_.storages[action.to].space);
  }

  void perform(size_t begin, size_t end) {
    for (Action& action : std::span(schedule_.actions).subspan(begin, end - begin)) {
      run_.poll();
      perform(action);
      if (run_.trace == nullptr) continue;
      streams_.finish();
      run_.trace->end_work(action.mark, !action.data_shaped.empty(),
                           [&] { return work_of(action); });
    }
  }

  /// A failure leaves no recording, and the range then always runs plainly.
  void record(CaptureRange& range, const Streams::Lane& lane) {
    const bp_capture& capture = *lane.device->capture();
    void* device = lane.device->handle();
    auto recording = std::make_unique<KernelState>(lane.device, capture.release);
    const auto lock = lane.device->serialize();
    range.refused = true;
    if (capture.begin(device, lane.queue->handle()) != BP_OK) return;
    bool complete = true;
    try {
      for (size_t i = range.begin; i < range.end; ++i) call(schedule_.actions[i]);
    } catch (...) {
      complete = false;
    }
    if (capture.end(device, lane.queue->handle(), &recording->handle) != BP_OK) {
      recording->handle = nullptr;
    } else if (complete) {
      range.recording = std::move(recording);
      range.refused = false;
    }
  }

  /// The first run warms the plugin's libraries up, the second records, and the rest replay.
  void perform(CaptureRange& range) {
    Streams::Lane& lane = *schedule_.actions[range.begin].lane;
    const bool repeated =
        std::exchange(range.generation, streams_.generation()) == streams_.generation();
    if (!repeated) range.recording.reset();
    if (repeated && !range.recording && !range.refused && run_.trace == nullptr)
      record(range, lane);
    if (!range.recording || run_.trace != nullptr) {
      perform(range.begin, range.end);
      return;
    }
    run_.poll();
    const auto lock = lane.device->serialize();
    lane.busy = true;
    check_status(lane.device->capture()->replay(lane.device->handle(), lane.queue->handle(),
                                                range.recording->handle),
                 lane.device->name(), " could not replay its recorded work");
  }

  Schedule& schedule_;
  std::span<Slot> slots_;
  std::span<const Destination> destinations_;
  uint64_t draw_;
  const Run& run_;
  Streams& streams_;
};

}  // namespace

void Run::poll() const {
  control.give_way();
  control.check();
  poll_interrupt();
}

void Run::copy(const Buffer& to, const Tensor& from, std::string_view name) const {
  const bool traced = trace != nullptr && from.buffer->device() != to.device();
  if (traced) trace->end_core();
  streams.copy(to, from);
  if (!traced) return;
  streams.finish();
  Trace::Mark mark;
  trace->end_work(mark, false, [&] {
    return transfer_work(name, from.bytes(), from.buffer->device().get(), to.device().get());
  });
}

void play(Schedule& schedule, std::span<Slot> slots, std::span<const Destination> destinations,
          uint64_t draw, const Run& run) {
  Player(schedule, slots, destinations, draw, run).play();
}

void drop_buffers(Schedule& schedule) noexcept {
  for (Storage& storage : schedule.storages) {
    if (storage.kind != Kind::fixed) storage.buffer.reset();
  }
}

}  // namespace bp
