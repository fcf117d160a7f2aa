#include "exec/kernel.hpp"

#include <algorithm>

#include "cache/keys.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

constexpr size_t kCachedShapes = 64;
constexpr size_t kLongestCachedKey = 512;
constexpr size_t kLargeOperands = size_t{1} << 18U;  ///< In elements.

}  // namespace

KernelState::~KernelState() {
  if (handle == nullptr || release_ == nullptr || device_->lost_to_fork()) return;
  const auto lock = device_->serialize();
  release_(device_->handle(), handle);
}

class Kernel::PrepareServices : public CachingServices {
 public:
  PrepareServices(Kernel& kernel, const Frame& frame, ConstantSource& source)
      : CachingServices(kernel.blobs_.get(), *kernel.device_, kernel.step_, kernel.abi_, frame),
        kernel_(kernel),
        source_(source),
        loaded_(kernel.operands_.size()) {}

  const void* constant(int32_t value) override {
    const ValueId id = kernel_.abi_.entry(value).value;
    if (kernel_.operands_[value].constant_id == 0)
      fail(BP_INVALID, "value ", value, " is not constant");
    try {
      if (loaded_[value].data == nullptr) loaded_[value] = source_.constant(id)->load();
    } catch (...) {
      // Whatever the plugin makes of it, this is the model's failure and not a refusal.
      failure = std::current_exception();
      throw;
    }
    return loaded_[value].data;
  }

  void packed(int32_t value) override {
    kernel_.abi_.entry(value);
    kernel_.operands_[value].packed = true;
  }

  void reuse(int32_t output, int32_t input, int32_t how) override {
    if (kernel_.abi_.entry(output).output && !kernel_.abi_.entry(input).produced) {
      kernel_.reuses_.push_back({output, input, how});
    }
  }

  Bytes take(size_t entry) { return std::move(loaded_[entry]); }

  std::exception_ptr failure;

 private:
  Kernel& kernel_;
  ConstantSource& source_;
  std::vector<Bytes> loaded_;
};

class Kernel::SpecializeServices : public CachingServices {
 public:
  SpecializeServices(const Kernel& kernel, const Frame& frame)
      : CachingServices(kernel.blobs_.get(), *kernel.device_, kernel.step_, kernel.abi_, frame),
        kernel_(kernel) {}

  const void* constant(int32_t value) override { return kernel_.host_constant(value); }

 private:
  const Kernel& kernel_;
};

Kernel::Kernel(DevicePtr device, const GraphPlan& plan, Step step, GraphCachePtr blobs)
    : device_(std::move(device)),
      plan_(plan),
      step_(std::move(step)),
      abi_(step_.grouped
               ? AbiGraph(plan.graph, abi_members(plan, step_.nodes),
                          [&](ValueId id) { return std::ranges::binary_search(step_.outputs, id); })
               : AbiGraph(plan.graph, lead(), plan.placements[step_.lead].row)),
      operands_(abi_.entries().size()),
      random_(std::ranges::any_of(step_.nodes,
                                  [&](int32_t n) {
                                    const OpDef* def = plan.graph.nodes[n].def;
                                    return def != nullptr && def->is(kRandom);
                                  })),
      blobs_(std::move(blobs)),
      prepared_(device_, step_.kernel.release) {}

void Kernel::add_table_reuses() {
  const bp_node& node = *abi_.nodes()[0];
  const uint64_t mask = plan_.placements[step_.lead].row->overwritable_inputs;
  for (size_t i = 0; i < std::min<size_t>(node.num_inputs, 64); ++i) {
    const int32_t input = node.inputs[i];
    if (((mask >> i) & 1U) == 0 || input < 0 || node.outputs[0] < 0) continue;
    // The same value may also be an input that must stay intact.
    bool safe = true;
    for (size_t j = 0; j < node.num_inputs; ++j) {
      safe = safe && (node.inputs[j] != input || (j < 64 && ((mask >> j) & 1U) != 0));
    }
    if (safe) reuses_.push_back({node.outputs[0], input, BP_REUSE_OVERWRITE});
  }
}

void Kernel::prepare(ConstantSource& constants) {
  const auto entries = abi_.entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    const ValueId id = entries[i].value;
    if (plan_.graph[id].constant && !entries[i].output)
      operands_[i].constant_id = constants.constant(id)->id;
  }
  if (!step_.grouped) add_table_reuses();
  const Frame known = frame([&](ValueId id) -> const Facts& { return plan_.graph[id].facts; });
  PrepareServices services(*this, known, constants);
  bp_call arguments = call(known, nullptr, services);
  if (step_.kernel.prepare != nullptr) {
    const auto lock = device_->serialize();
    const bp_status status = step_.kernel.prepare(&arguments, &prepared_.handle);
    if (status != BP_OK) prepared_.handle = nullptr;
    if (services.failure) std::rethrow_exception(services.failure);
    check(status, "prepare");
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    Operand& operand = operands_[i];
    if (operand.constant_id == 0 || (entries[i].produced && !operand.packed)) continue;
    const ConstantPtr constant = constants.constant(entries[i].value);
    // The host reads other weights from their file's pages, which only a cap counts.
    if (operand.packed || (space() == nullptr && device_->memory()->limit()))
      operand.charge = constants.charge(*constant, *device_, operand.packed);
    if (operand.packed) continue;
    const bool host = entries[i].host || space() == nullptr;
    operand.buffer = constants.buffer(*constant, host ? nullptr : device_, services.take(i));
  }
}

void Kernel::list_weights(std::set<const Buffer*>& buffers) const {
  for (size_t i = 0; i < operands_.size(); ++i) {
    const BufferPtr& held = operands_[i].packed ? operands_[i].charge : operands_[i].buffer;
    if (held && !abi_.entries()[i].host) buffers.insert(held.get());
  }
}

void Kernel::make_lasting() {
  const bool settled = std::ranges::all_of(abi_.entries(), [&](const AbiGraph::Entry& entry) {
    return entry.produced || plan_.graph[entry.value].facts.fixed_shape();
  });
  if (settled && step_.kernel.specialize != nullptr) lasting_ = std::make_unique<Lasting>();
}

Frame Kernel::frame(const std::function<const Facts&(ValueId)>& facts) const {
  Frame result(abi_, facts);
  for (size_t i = 0; i < operands_.size(); ++i) {
    if (operands_[i].constant_id == 0) continue;
    result[i].flags |= BP_VALUE_CONSTANT;
    result[i].constant_id = operands_[i].constant_id;
    if (!operands_[i].buffer) continue;
    result[i].buffer = operands_[i].buffer->address().buffer;
    result[i].offset = operands_[i].buffer->address().offset;
  }
  return result;
}

std::shared_ptr<const KernelState> Kernel::call_specialize(const Frame& frame) const {
  auto state = std::make_shared<KernelState>(device_, step_.kernel.release);
  SpecializeServices services(*this, frame);
  const bp_call arguments = call(frame, nullptr, services);
  const auto lock = device_->serialize();
  const bp_status status =
      step_.kernel.specialize(&arguments, &state->handle, &state->scratch_bytes);
  if (status != BP_OK) state->handle = nullptr;
  check(status, "specialize");
  return state;
}

std::shared_ptr<const KernelState> Kernel::specialize(const Frame& frame,
                                                      std::span<const int64_t> elements) const {
  if (step_.kernel.specialize == nullptr) return nullptr;
  std::vector<int64_t> key(elements.begin(), elements.end());
  size_t size = 0;
  for (size_t i = 0; i < operands_.size(); ++i) {
    if (operands_[i].constant_id != 0) continue;
    // The shapes inside a group follow from the rest, and would make a large group's key too long.
    if (const AbiGraph::Entry& entry = abi_.entries()[i]; !entry.produced || entry.output) {
      key.push_back(frame[i].rank);
      key.insert(key.end(), frame[i].shape, frame[i].shape + std::max(frame[i].rank, 0));
    }
    size_t count = 1;
    for (int32_t axis = 0; axis < frame[i].rank; ++axis)
      count *= std::max<int64_t>(frame[i].shape[axis], 0);
    size += count;
  }
  if (lasting_) {
    const std::scoped_lock lock(lasting_->making);
    if (!lasting_->state) {
      lasting_->key = key;
      lasting_->state = call_specialize(frame);
    }
    if (lasting_->key == key) return lasting_->state;
  }
  const size_t hash = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)});
  {
    const std::scoped_lock lock(cache_mutex_);
    for (Cached& entry : cache_) {
      if (entry.hash != hash || entry.key != key) continue;
      if (auto state = entry.state.lock()) {
        entry.last_used = ++lookups_;
        return state;
      }
      entry.last_used = 0;
    }
  }
  auto state = call_specialize(frame);
  if (key.size() > kLongestCachedKey) return state;
  // The entry that this replaces is released after the lock, which is never held across a plugin's
  // call.
  Cached entry{hash, 0, std::move(key), state, size < kLargeOperands ? state : nullptr};
  const std::scoped_lock lock(cache_mutex_);
  if (cache_.size() < kCachedShapes) cache_.emplace_back();
  entry.last_used = ++lookups_;
  std::swap(*std::ranges::min_element(cache_, {}, &Cached::last_used), entry);
  return state;
}

bp_call Kernel::call(const Frame& frame, const KernelState* specialized,
                     CallServices& services) const {
  bp_call result = make_call(device_->target(), &step_.kernel, frame, services);
  result.device = device_->handle();
  result.prepared = prepared_.handle;
  result.specialized = specialized == nullptr ? nullptr : specialized->handle;
  return result;
}

void Kernel::run(const bp_call& call) const {
  const auto lock = device_->serialize();
  const bp_ranges* ranges = device_->ranges();
  if (ranges != nullptr) ranges->push(call.device, lead().name.c_str());
  const bp_status status = step_.kernel.run(&call);
  if (ranges != nullptr) ranges->pop(call.device);
  if (status != BP_OK) check(status, "run");
}

void Kernel::trim() const {
  decltype(cache_) dropped;
  const std::scoped_lock lock(cache_mutex_);
  dropped.swap(cache_);
}

void Kernel::check(bp_status status, const char* verb) const {
  if (status == BP_OK) return;
  check_status(status, device_->name(), " could not ", verb, " ", quote(lead().name), " (", ops(),
               ")");
}

bool Kernel::note_refusal(const Error& error, Refusals& refusals) const {
  // No other device would find more of the host's memory.
  const bool full = error.status() == BP_OUT_OF_MEMORY && space() != nullptr;
  if (!full && error.status() != BP_UNSUPPORTED) return false;
  for (const int32_t n : step_.nodes) {
    const std::string& node = plan_.graph.nodes[n].name;
    if (step_.grouped && !full) {
      if (plan_.placements[n].role == Role::constant) continue;
      (step_.claimed ? refusals.unclaimed : refusals.ungrouped).try_emplace(node, error.what());
    } else if (n == step_.lead || plan_.placements[n].role == Role::kernel) {
      refusals.reasons.try_emplace({device_->name(), node}, error.what());
    }
  }
  return true;
}

const void* Kernel::host_constant(int32_t entry) const {
  abi_.entry(entry);
  const BufferPtr& buffer = operands_[entry].buffer;
  if (!buffer || buffer->device())
    fail(BP_UNSUPPORTED, "this constant could be read only in `prepare`");
  return buffer->address().buffer;
}

std::string Kernel::ops() const {
  constexpr size_t kLongest = 80;
  std::string text;
  for (const int32_t n : step_.nodes) {
    if (n != step_.lead && plan_.placements[n].role != Role::kernel) continue;
    if (text.size() > kLongest) return text + "+...";
    text += concat(text.empty() ? "" : "+", printable(plan_.graph.nodes[n].op));
  }
  return text;
}

}  // namespace bp
