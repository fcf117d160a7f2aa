#include "child/work.hpp"

#include <algorithm>
#include <list>

#include "child/kernels.hpp"

namespace bp::isolate {
namespace {

/// The services of `run`. The host's call has returned, unless an output needs a buffer.
class RunServices : public CallServices {
 public:
  RunServices(Server& server, Values& values, bool host_memory, bool open)
      : server_(server), values_(values), host_memory_(host_memory), open_(open) {}

  const void* constant(int32_t index) override {
    const bp_value& value = values_.at(index);
    const bool on_host = host_memory_ || (value.flags & BP_VALUE_HOST) != 0;
    if ((value.flags & BP_VALUE_CONSTANT) == 0 || value.buffer == nullptr || !on_host)
      fail(BP_UNSUPPORTED, "this constant could be read only in `prepare`");
    return first_byte(value);
  }

  void output(int32_t index, DType dtype, int32_t rank, const int64_t* dims) override {
    bp_value& value = values_.at(index);
    if (open_) {
      const std::lock_guard lock(mutex_);
      Reader answer =
          server_.ask(output_question(index, dtype, rank, dims), answers_.emplace_back());
      value = read_value(answer, server_.session().files());
      return;
    }
    if ((value.flags & BP_VALUE_OUTPUT) == 0 || rank < 0 || dtype != DType(value.dtype))
      fail(BP_INVALID, "value ", index, " is not an output of dtype ", dtype);
    const std::span known(value.shape, value.rank);
    const std::span shape(dims, rank);
    if (!std::ranges::equal(shape, known))
      fail(BP_INVALID, "value ", index, " has the shape ", known, ", not ", shape);
  }

 private:
  Server& server_;
  Values& values_;
  bool host_memory_;
  bool open_;
  std::mutex mutex_;
  std::list<Words> answers_;
};

class Work {
 public:
  Work(Server& server, Reader& request)
      : server_(server),
        plugin_(server.session().plugin()),
        request_(request),
        device_(*from_handle<OpenDevice>(request.word())),
        queue_(from_handle(request.word())) {}

  /// Returns the event or the recording.
  void* perform(Ending ending) {
    if (ending == Ending::capture) return capture();
    try {
      take_steps();
    } catch (const std::exception&) {
      if (ending == Ending::finish && finish() != BP_OK) take_plugin_message();
      throw;
    }
    void* event = nullptr;
    if (ending == Ending::finish) check(finish());
    if (ending == Ending::record) check(record(event));
    return event;
  }

 private:
  void take_steps() {
    Progress& progress = server_.progress();
    const RunControl control(
        server_.session().host().pool.demand(),
        {.threads = progress.threads, .level = progress.level, .cancel = &progress.cancel});
    // A device that is not concurrent is locked during its kernels, so they must not pause.
    const bool concurrent = (device_.listed.info.traits & BP_DEVICE_CONCURRENT) != 0;
    const OnDuty on_duty({.run = &control, .stops = true, .pauses = concurrent});
    for (uint64_t begun = 1;; ++begun) {
      progress.begun.store(begun, std::memory_order_relaxed);
      if (request_.rest().empty()) return;
      control.check();
      const auto step = request_.as<Step>();
      if (step == Step::run) {
        run();
      } else if (step == Step::copy) {
        copy();
      } else {
        const auto slot = step == Step::wait ? plugin_.queues().wait : plugin_.capture().replay;
        const auto lock = device_.serialize();
        check(slot(device_.handle, queue_, from_handle(request_.word())));
      }
    }
  }

  void run() {
    const FindFile& files = server_.session().files();
    const State& prepared = *from_handle<State>(request_.word());
    const State* specialized = from_handle<State>(request_.word());
    const bool open = request_.as<bool>();
    std::optional<Nodes> other;
    const Nodes& nodes = request_.as<bool>() ? other.emplace(request_) : *prepared.nodes;
    const bool host_memory = (device_.listed.info.traits & BP_DEVICE_HOST_MEMORY) != 0;
    RunServices services(server_, values_, host_memory, open);
    bp_call call = call_of(plugin_, prepared, values_.read(request_, nodes, files), services);
    const bp_address scratch = read_buffer(request_, files);
    call.specialized = specialized == nullptr ? nullptr : specialized->handle;
    call.queue = queue_;
    call.scratch = scratch.buffer;
    call.scratch_offset = scratch.offset;
    bp_status status = run_in_range(prepared.kernel, call);
    // As the core does: the next call may read on the host what this one writes.
    if (status == BP_OK && host_memory) status = finish();
    // The core names the node of a call that is still open.
    if (open) check(status);
    if (status != BP_OK) check_status(status, "could not run ", name_nodes(nodes.list()));
  }

  bp_status run_in_range(const bp_kernel& kernel, const bp_call& call) {
    const bp_ranges& ranges = plugin_.ranges();
    const auto lock = device_.serialize();
    if (ranges.size == 0) return kernel.run(&call);
    const std::span nodes(call.graph->nodes, call.graph->num_nodes);
    const auto first = std::ranges::find_if(
        nodes, [](const bp_node* node) { return (node->flags & BP_NODE_FOLDABLE) == 0; });
    ranges.push(device_.handle, first == nodes.end() ? "" : (*first)->name);
    const bp_status status = kernel.run(&call);
    ranges.pop(device_.handle);
    return status;
  }

  bp_address read_address() {
    const auto* device = from_handle<OpenDevice>(request_.word());
    bp_address address = read_buffer(request_, server_.session().files());
    address.device = device == nullptr ? nullptr : device->handle;
    return address;
  }

  void copy() {
    const bp_address to = read_address();
    const bp_address from = read_address();
    const auto lock = device_.serialize();
    check_status(plugin_.memory().copy(device_.handle, queue_, &to, &from, request_.word()),
                 "a copy failed");
  }

  bp_status record(void*& event) {
    const auto lock = device_.serialize();
    return plugin_.queues().record(device_.handle, queue_, &event);
  }

  bp_status finish() {
    const bp_queues& queues = plugin_.queues();
    if (queues.size == 0) return BP_OK;
    void* event = nullptr;
    if (const bp_status status = record(event); status != BP_OK) return status;
    const bp_status status = queues.wait(device_.handle, nullptr, event);
    const auto lock = device_.serialize();
    queues.release(device_.handle, event);
    return status;
  }

  void* capture() {
    const bp_capture& slots = plugin_.capture();
    const auto lock = device_.serialize();
    check(slots.begin(device_.handle, queue_));
    void* recording = nullptr;
    try {
      take_steps();
    } catch (const std::exception&) {
      if (slots.end(device_.handle, queue_, &recording) == BP_OK && recording != nullptr)
        slots.release(device_.handle, recording);
      throw;
    }
    check(slots.end(device_.handle, queue_, &recording));
    return recording;
  }

  Server& server_;
  const Plugin& plugin_;
  Reader& request_;
  OpenDevice& device_;
  void* queue_;
  Values values_;
};

}  // namespace

void work(Server& server, Reader& request, Message& reply) {
  const auto ending = request.as<Ending>();
  reply.put(to_handle(Work(server, request).perform(ending)));
}

}  // namespace bp::isolate
