#include "child/kernels.hpp"

namespace bp::isolate {
namespace {

/// Passes each service on to the host, whose call is still open. Any thread may ask.
class HostServices : public CallServices {
 public:
  explicit HostServices(Server& server) : server_(server) {}

  const void* constant(int32_t value) override {
    const std::lock_guard lock(mutex_);
    const void*& bytes = constants_[value];
    if (bytes != nullptr) return bytes;
    Reader answer = ask(Message(Kind::constant).put(value));
    return bytes = read_buffer(answer, server_.session().files()).buffer;
  }
  void packed(int32_t value) override { ask(Message(Kind::packed).put(value)); }
  void reuse(int32_t output, int32_t input, int32_t how) override {
    ask(Message(Kind::reuse).put(output, input, how));
  }
  void output(int32_t value, DType dtype, int32_t rank, const int64_t* shape) override {
    ask(output_question(value, dtype, rank, shape));
  }
  void propose(std::span<const int32_t> nodes, const bp_kernel* original) override {
    const bp_kernel kernel = sized_copy(original);
    ask(Message(Kind::propose)
            .put_array(nodes.data(), nodes.size())
            .put(server_.session().number_of(kernel), slots_of(kernel)));
  }
  std::optional<std::string_view> cache_get(int32_t scope, std::string_view name) override {
    Reader answer = ask(Message(Kind::cache_get).put(scope).put_text(name));
    return answer.as<bool>() ? std::optional(answer.bytes()) : std::nullopt;
  }
  void cache_put(int32_t scope, std::string_view name, std::string_view blob) override {
    ask(Message(Kind::cache_put).put(scope).put_text(name).put_text(blob));
  }

 private:
  Reader ask(const Message& question) {
    const std::lock_guard lock(mutex_);
    return server_.ask(question, answers_.emplace_back());
  }

  Server& server_;
  std::recursive_mutex mutex_;
  std::deque<Words> answers_;
  std::map<int32_t, const void*> constants_;
};

bp_call planning_call(const Plugin& plugin, const bp_device_info& info, const bp_graph* graph,
                      CallServices& services) {
  bp_call call{};
  call.size = sizeof call;
  call.graph = graph;
  call.device_info = &info;
  call.instance = plugin.table().instance;
  call.core = &services;
  return call;
}

}  // namespace

Message output_question(int32_t value, DType dtype, int32_t rank, const int64_t* shape) {
  Message question(Kind::output);
  question.put(value, dtype, rank).put_array(shape, std::max(rank, 0));
  return question;
}

bp_call call_of(const Plugin& plugin, const State& prepared, const bp_graph* graph,
                CallServices& services) {
  bp_call call = planning_call(plugin, prepared.device->listed.info, graph, services);
  call.data = prepared.kernel.data;
  call.device = prepared.device->handle;
  call.prepared = prepared.handle;
  return call;
}

void plan(Server& server, Reader& request) {
  Session& session = server.session();
  const bp_plugin& table = session.plugin().table();
  const auto pass = request.as<Pass>();
  const auto number = request.as<uint32_t>();
  const ListedDevice device = session.read_device(request);
  const Nodes nodes(request);
  Values values;
  HostServices services(server);
  bp_call call = planning_call(session.plugin(), device.info,
                               values.read(request, nodes, session.files()), services);
  if (pass == Pass::group) return check(table.group(&call));
  if (pass == Pass::claim) return check(table.claim(&call));
  const bp_kernel kernel = session.kernel(number);
  call.data = kernel.data;
  check(pass == Pass::check ? kernel.check(&call) : table.ops[number]->infer(&call));
}

void prepare(Server& server, Reader& request, Message& reply) {
  Session& session = server.session();
  auto state = std::make_unique<State>();
  state->device = from_handle<OpenDevice>(request.word());
  state->kernel = session.kernel(request.as<uint32_t>());
  state->words.assign(request.rest().begin(), request.rest().end());
  Reader kept(state->words);
  const Nodes& nodes = state->nodes.emplace(kept);
  Values values;
  HostServices services(server);
  const bp_call call =
      call_of(session.plugin(), *state, values.read(kept, nodes, session.files()), services);
  if (state->kernel.prepare != nullptr) {
    const auto lock = state->device->serialize();
    check(state->kernel.prepare(&call, &state->handle));
  }
  reply.put(to_handle(state.release()));
}

void specialize(Server& server, Reader& request, Message& reply) {
  const Session& session = server.session();
  const State& prepared = *from_handle<State>(request.word());
  auto state = std::make_unique<State>();
  state->device = prepared.device;
  state->kernel = prepared.kernel;
  Values values;
  HostServices services(server);
  const bp_call call = call_of(session.plugin(), prepared,
                               values.read(request, *prepared.nodes, session.files()), services);
  size_t scratch_bytes = 0;
  const auto lock = state->device->serialize();
  check(state->kernel.specialize(&call, &state->handle, &scratch_bytes));
  reply.put(state->handle == nullptr ? 0 : to_handle(state.release()), scratch_bytes);
}

void release(Reader& request) {
  const std::unique_ptr<State> state(from_handle<State>(request.word()));
  if (!state || state->handle == nullptr || state->kernel.release == nullptr) return;
  const auto lock = state->device->serialize();
  state->kernel.release(state->device->handle, state->handle);
}

}  // namespace bp::isolate
