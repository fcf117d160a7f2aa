#include "exec/schedule.hpp"

#include <algorithm>
#include <bit>

#include "graph/infer.hpp"
#include "graph/irregular.hpp"
#include "route/match.hpp"

namespace bp {
namespace {

using Kind = Storage::Kind;

/// The last use of a storage that a peer may be reading at any time.
constexpr int32_t kSent = INT32_MAX;

bool same_plugin(const Device* a, const Device* b) { return &a->plugin() == &b->plugin(); }

class Scheduler {
 public:
  Scheduler(const Executable& executable, const PreparedGraph& graph,
            const PreparedSegment& segment, Streams& streams)
      : executable_(executable),
        prepared_(graph),
        plan_(*graph.plan),
        segment_(segment),
        streams_(streams) {
    values_.reserve(2 * segment.segment->nodes.size());
  }

  Schedule make(std::span<const Slot> slots, std::span<const Tensor> elements) {
    take_inputs(slots, elements);
    infer_shapes();
    const std::vector<Step>& steps = segment_.segment->steps;
    out_.actions.reserve(steps.size());
    send_small_inputs();
    find_peer_readers();
    for (step_ = 0; step_ < std::ssize(steps); ++step_) {
      if (segment_.kernels[step_]) {
        add_kernel(*segment_.kernels[step_]);
      } else {
        const Node& view = plan_.graph.nodes[steps[step_].lead];
        values_[view.outputs[0]].storage = home(view.inputs[0]);
      }
    }
    if (refused_.refusals != Refusals{}) throw std::move(refused_);
    add_results();
    lay_out_arenas();
    out_.captures = find_captures({});
    if (!out_.appends.empty()) out_.captures_with_appends = find_captures(out_.appends);
    return std::move(out_);
  }

 private:
  struct Known {
    Facts facts;
    int32_t storage = -1;  ///< In the space where it was made.
  };

  const Facts& facts(ValueId id) const {
    if (!plan_.graph[id].constant) return values_.at(id).facts;
    const auto loaded = prepared_.shape_constants.find(id);
    return loaded == prepared_.shape_constants.end() ? plan_.graph[id].facts : loaded->second;
  }

  int32_t add_storage(Kind kind, Device* space, size_t bytes, ValueId value) {
    Storage& storage = out_.storages.emplace_back();
    storage.kind = kind;
    storage.space = space;
    storage.bytes = bytes;
    storage.value = value;
    storage.block = {bytes + (executable_.guarded() ? 2 * kGuardBytes : 0), now(), now()};
    return static_cast<int32_t>(out_.storages.size() - 1);
  }

  /// Lifetimes are counted in actions, and this is the next one.
  int32_t now() const { return static_cast<int32_t>(out_.actions.size()); }
  void touch(int32_t storage) {
    int32_t& last = out_.storages[storage].block.last;
    last = std::max(last, now());
  }

  void take_inputs(std::span<const Slot> slots, std::span<const Tensor> elements) {
    for (const PreparedSegment::Input& input : segment_.inputs) {
      const Tensor& tensor = slots[input.value].tensor;
      Known& known = values_[input.value];
      known.storage =
          add_storage(Kind::input, tensor.buffer->device().get(), tensor.bytes(), input.value);
      if (!input.elements) {
        known.facts = tensor_facts(tensor.dtype, tensor.shape);
        continue;
      }
      known.facts =
          tensor_facts(tensor.dtype, tensor.shape, elements.front().buffer->address().buffer);
      elements = elements.subspan(1);
      // The schedule is for these very elements, so it can hold them.
      if (known.facts.evaluated()) known.storage = -1;
    }
  }

  void infer_shapes() {
    const CustomRule custom = custom_rule(executable_.plan()->targets);
    std::vector<const Facts*> inputs;
    for (const int32_t n : segment_.segment->nodes) {
      const Node& node = plan_.graph.nodes[n];
      inputs.clear();
      for (const ValueId id : node.inputs) inputs.push_back(id == kAbsent ? nullptr : &facts(id));
      std::vector<Facts> results;
      try {
        results = node.def != nullptr ? infer_node(node, inputs) : custom(node, inputs);
      } catch (const Irregular& error) {
        if ((executable_.plan()->refusals.irregular & error.form()) != 0) throw;
        refused_.refusals.irregular = error.form();
        throw std::move(refused_);
      } catch (const Error& error) {
        if (node.origins.size() > 1) throw MergedNodeError(error);
        throw;
      }
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i] == kAbsent) continue;
        if (!results[i].fixed_shape() && !is_data_shaped(node, plan_.placements[n])) {
          fail(BP_FAILED, "the shape of ", quote(node.name), " (", printable(node.op),
               ") could not be worked out");
        }
        values_[node.outputs[i]].facts = std::move(results[i]);
      }
    }
  }

  int32_t add_fixed(Device* space, Bytes bytes, ValueId value) {
    const int32_t index = add_storage(Kind::fixed, space, bytes.size, value);
    BufferPtr buffer = wrap_host(const_cast<void*>(bytes.data), bytes.size, std::move(bytes.owner));
    if (space != nullptr) {
      const BufferPtr host = std::exchange(buffer, streams_.allocate(space, bytes.size));
      copy_now(buffer->address(), host->address(), bytes.size);
    }
    out_.storages[index].address = buffer->address();
    out_.storages[index].buffer = std::move(buffer);
    return index;
  }

  int32_t home(ValueId id) {
    Known& known = values_[id];
    if (known.storage >= 0) return known.storage;
    if (!plan_.graph[id].constant)
      return known.storage = add_fixed(nullptr, evaluated_bytes(known.facts), id);
    const Tensor& constant = prepared_.constants.at(id);
    return known.storage = add_fixed(
               nullptr, {constant.buffer->address().buffer, constant.bytes(), constant.buffer}, id);
  }

  void add_copy(int32_t to, int32_t from, ValueId value) {
    touch(from);
    Action& action = out_.actions.emplace_back();
    action.value_name = plan_.graph[value].name;
    action.from = from;
    action.to = to;
  }

  /// The value's storage in a space, copying it there the first time.
  int32_t resident(ValueId id, Device* space) {
    const int32_t source = home(id);
    Device* from = out_.storages[source].space;
    if (from == space) return source;
    if (const auto made = copies_.find({source, space}); made != copies_.end()) return made->second;
    const size_t bytes = out_.storages[source].bytes;
    if (out_.storages[source].kind == Kind::fixed) {
      const BufferPtr host = out_.storages[source].buffer;
      return copies_[{source, space}] = add_fixed(space, {host->address().buffer, bytes, host}, id);
    }
    const bool direct = from == nullptr || space == nullptr || same_plugin(from, space);
    const int32_t nearest = direct ? source : resident(id, nullptr);
    const int32_t copy = add_storage(Kind::arena, space, bytes, id);
    add_copy(copy, nearest, id);
    out_.peer = space != nullptr ? space : from;
    return copies_[{source, space}] = copy;
  }

  /// A copy would cut a recording in two, so those that cost little room come before all kernels.
  void send_small_inputs() {
    constexpr size_t kMostBytes = size_t{4} << 20U;
    for (const auto& kernel : segment_.kernels) {
      if (!kernel || kernel->device()->capture() == nullptr) continue;
      for (const AbiGraph::Entry& entry : kernel->abi().entries()) {
        const auto known = values_.find(entry.value);
        if (entry.host || known == values_.end() || known->second.storage < 0) continue;
        if (out_.storages[known->second.storage].bytes <= kMostBytes)
          resident(entry.value, kernel->space());
      }
    }
  }

  void find_peer_readers() {
    std::unordered_map<ValueId, ValueId> viewed;
    const auto root = [&](ValueId id) {
      const auto found = viewed.find(id);
      return found == viewed.end() ? id : found->second;
    };
    for (int32_t s = 0; s < std::ssize(segment_.kernels); ++s) {
      Device* space = segment_.kernels[s] ? segment_.kernels[s]->space() : nullptr;
      if (space != nullptr) first_steps_.try_emplace(space, s);
    }
    for (size_t s = 0; first_steps_.size() > 1 && s < segment_.kernels.size(); ++s) {
      const Kernel* kernel = segment_.kernels[s].get();
      if (kernel == nullptr) {
        const Node& view = plan_.graph.nodes[segment_.segment->steps[s].lead];
        viewed[view.outputs[0]] = root(view.inputs[0]);
        continue;
      }
      for (const AbiGraph::Entry& entry : kernel->abi().entries()) {
        if (entry.produced || entry.host || kernel->space() == nullptr) continue;
        std::vector<Device*>& readers = peer_readers_[root(entry.value)];
        if (std::ranges::count(readers, kernel->space()) == 0) readers.push_back(kernel->space());
      }
    }
  }

  /// A peer that has nothing to do yet takes a value as soon as it is made, so that the copy
  /// overlaps the rest of this stage.
  void send_early(const Kernel& kernel) {
    if (peer_readers_.empty() || kernel.space() == nullptr) return;
    for (const ValueId id : kernel.step().outputs) {
      const auto readers = peer_readers_.find(id);
      const int32_t source = values_.at(id).storage;
      if (readers == peer_readers_.end() || source < 0) continue;
      for (Device* peer : readers->second) {
        if (first_steps_.at(peer) <= step_ || !same_plugin(peer, kernel.space())) continue;
        const int32_t copy = add_storage(Kind::arena, peer, out_.storages[source].bytes, id);
        add_copy(copy, source, id);
        out_.actions.back().overlaps = true;
        out_.storages[source].block.last = kSent;
        copies_[{source, peer}] = copy;
      }
    }
  }

  /// Adds the elements of variable shape inputs to `key`, since `specialize` may read them.
  void bind_inputs(const Kernel& kernel, Action& action, std::vector<int64_t>& key) {
    const auto entries = kernel.abi().entries();
    for (int32_t e = 0; e < std::ssize(entries); ++e) {
      const ValueId id = entries[e].value;
      if (entries[e].produced || plan_.graph[id].constant) continue;
      const int32_t index = resident(id, entries[e].host ? nullptr : kernel.space());
      const Storage& storage = out_.storages[index];
      action.bindings.push_back({e, index});
      action.reads_host =
          action.reads_host || (storage.space == nullptr && storage.kind != Kind::fixed);
      if (!entries[e].host || storage.kind != Kind::fixed) continue;
      action.frame[e].buffer = storage.address.buffer;
      for (const Dim& dim : facts(id).ints.value_or(Dims())) key.push_back(dim.value());
      if (!facts(id).reals) continue;
      for (const double real : *facts(id).reals) key.push_back(std::bit_cast<int64_t>(real));
    }
  }

  static int32_t storage_of(const Action& action, int32_t entry) {
    const auto found = std::ranges::find(action.bindings, entry, &Action::Binding::entry);
    return found == action.bindings.end() ? -1 : found->storage;
  }

  bool outlives(ValueId id) const { return segment_.last_use.at(id) == PreparedSegment::kOutlives; }

  /// The storage of an input that this output may take over, or -1.
  int32_t overwritable(const Kernel& kernel, const Action& action, int32_t entry) const {
    const auto entries = kernel.abi().entries();
    if (outlives(entries[entry].value)) return -1;
    const Facts& output = facts(entries[entry].value);
    for (const Kernel::Reuse& reuse : kernel.reuses()) {
      if (reuse.output != entry || reuse.how != BP_REUSE_OVERWRITE) continue;
      const int32_t storage = storage_of(action, reuse.input);
      if (storage < 0 || out_.storages[storage].kind != Kind::arena ||
          out_.storages[storage].space != kernel.space() ||
          out_.storages[storage].block.last == kSent)
        continue;
      const ValueId id = entries[reuse.input].value;
      if (segment_.last_use.at(id) == step_ && facts(id).shape == output.shape &&
          bits(facts(id).dtype) == bits(output.dtype) &&
          std::ranges::count(action.bindings, storage, &Action::Binding::storage) == 1) {
        return storage;
      }
    }
    return -1;
  }

  /// Returns whether there is anything to compute.
  bool bind_outputs(const Kernel& kernel, Action& action) {
    const auto entries = kernel.abi().entries();
    bool any = false;
    for (int32_t e = 0; e < std::ssize(entries); ++e) {
      if (!entries[e].output) continue;
      Known& known = values_.at(entries[e].value);
      const std::optional<Shape> shape = known.facts.fixed_shape();
      if (!shape) {
        action.data_shaped.push_back(e);
        any = true;
        continue;
      }
      const size_t bytes = byte_count(known.facts.dtype, *shape);
      any = any || bytes > 0;
      known.storage = overwritable(kernel, action, e);
      const bool overwrites = known.storage >= 0;
      if (overwrites) {
        // Copies of what the storage held are not copies of this value.
        copies_.erase(copies_.lower_bound({known.storage, nullptr}),
                      copies_.lower_bound({known.storage + 1, nullptr}));
      } else {
        known.storage = add_storage(Kind::arena, kernel.space(), bytes, entries[e].value);
      }
      action.bindings.push_back({e, known.storage, overwrites});
    }
    return any;
  }

  /// Spare room is only for data that no other kernel looks at.
  bool read_only_by(ValueId id, const Step& reader) const {
    const Uses& uses = prepared_.uses;
    return std::ranges::all_of(uses.readers[id], [&](int32_t n) {
      return plan_.placements[n].role == Role::evaluated ||
             std::ranges::binary_search(reader.nodes, n);
    });
  }

  void note_appends(const Kernel& kernel, const Action& action) {
    const auto entries = kernel.abi().entries();
    for (const Kernel::Reuse& reuse : kernel.reuses()) {
      if (reuse.how != BP_REUSE_APPEND || executable_.guarded()) continue;
      const int32_t input = storage_of(action, reuse.input);
      const int32_t output = storage_of(action, reuse.output);
      const ValueId from = entries[reuse.input].value;
      const ValueId to = entries[reuse.output].value;
      if (input < 0 || output < 0 || home_value(from) != from ||
          !read_only_by(from, kernel.step()) || !read_only_by(to, kernel.step()) ||
          prepared_.uses.is_output[from]) {
        continue;
      }
      out_.appends.push_back({out_.actions.size(), reuse.input, reuse.output, input, output});
    }
  }

  ValueId home_value(ValueId id) { return out_.storages[home(id)].value; }

  void add_kernel(const Kernel& kernel) {
    Action action;
    action.kernel = &kernel;
    action.lane = &streams_.lane(*kernel.device());
    action.frame = kernel.frame([&](ValueId id) -> const Facts& { return facts(id); });
    action.reads_host = kernel.space() == nullptr;
    std::vector<int64_t> key;
    bind_inputs(kernel, action, key);
    const bool computes = bind_outputs(kernel, action);
    for (const Action::Binding& binding : action.bindings) touch(binding.storage);
    if (!computes) return;
    try {
      action.specialized = kernel.specialize(action.frame, key);
    } catch (const Error& error) {
      if (!kernel.note_refusal(error, refused_.refusals)) throw;
      refused_.for_memory = refused_.for_memory || error.status() == BP_OUT_OF_MEMORY;
    }
    if (action.specialized && action.specialized->scratch_bytes > 0) {
      action.scratch =
          add_storage(Kind::arena, kernel.space(), action.specialized->scratch_bytes, kAbsent);
    }
    note_appends(kernel, action);
    out_.actions.push_back(std::move(action));
    send_early(kernel);
  }

  void add_results() {
    for (const ValueId id : segment_.outputs) {
      std::optional<Shape> shape = facts(id).fixed_shape();
      if (!shape) continue;
      int32_t index = home(id);
      if (out_.storages[index].kind == Kind::arena && executable_.guarded()) {
        // Only the arena has guard bytes, so the result is made there and copied out.
        const int32_t guarded = index;
        index = add_storage(Kind::output, out_.storages[guarded].space,
                            out_.storages[guarded].bytes, id);
        add_copy(index, guarded, id);
      }
      Storage& storage = out_.storages[index];
      if (storage.kind == Kind::arena) {
        storage.kind = Kind::output;
        storage.value = id;
      }
      out_.results.push_back({id, index, facts(id).dtype, std::move(*shape)});
    }
  }

  void lay_out_arenas() {
    std::map<Device*, std::vector<ArenaBlock*>> spaces;
    for (Storage& storage : out_.storages) {
      if (storage.kind == Kind::arena) spaces[storage.space].push_back(&storage.block);
    }
    for (const auto& [space, blocks] : spaces)
      out_.arena_sizes.emplace_back(space, lay_out(blocks));
  }

  /// `steady` says for each storage whether its address stays.
  bool replayable(const Action& action, const std::vector<bool>& steady) const {
    if (action.kernel == nullptr || action.kernel->device()->capture() == nullptr ||
        action.reads_host || !action.data_shaped.empty() || action.kernel->is_random() ||
        executable_.guarded()) {
      return false;
    }
    return std::ranges::all_of(
        action.bindings, [&](const Action::Binding& binding) { return steady[binding.storage]; });
  }

  std::vector<CaptureRange> find_captures(std::span<const Append> in_place) const {
    std::vector<bool> steady;
    for (const Storage& storage : out_.storages) {
      steady.push_back(storage.kind == Kind::arena || storage.kind == Kind::fixed);
    }
    for (const Append& append : in_place) {
      steady[append.input_storage] = steady[append.output_storage] = true;
    }
    const std::vector<Action>& actions = out_.actions;
    std::vector<CaptureRange> ranges;
    for (size_t begin = 0, end = 0; begin < actions.size(); begin = std::max(end, begin + 1)) {
      end = begin;
      while (end < actions.size() && replayable(actions[end], steady) &&
             actions[end].lane == actions[begin].lane)
        ++end;
      if (end - begin >= 2) ranges.push_back({begin, end, 0, nullptr});
    }
    return ranges;
  }

  const Executable& executable_;
  const PreparedGraph& prepared_;
  const GraphPlan& plan_;
  const PreparedSegment& segment_;
  Streams& streams_;
  std::unordered_map<ValueId, Known> values_;
  std::map<std::pair<int32_t, Device*>, int32_t> copies_;
  std::map<Device*, int32_t> first_steps_;
  /// Where a value or its views are read. Empty unless the segment has several devices.
  std::unordered_map<ValueId, std::vector<Device*>> peer_readers_;
  int32_t step_ = 0;
  Refused refused_;
  Schedule out_;
};

}  // namespace

size_t Schedule::own_bytes() const {
  constexpr size_t kBytesPerEntry = sizeof(bp_value) + sizeof(Action::Binding) + 48;
  size_t bytes = sizeof(Schedule) + (storages.capacity() * sizeof(Storage)) +
                 (actions.capacity() * sizeof(Action)) + (results.capacity() * sizeof(Result));
  for (const Action& action : actions) {
    if (action.kernel != nullptr) bytes += action.kernel->abi().entries().size() * kBytesPerEntry;
  }
  for (const Storage& storage : storages) {
    if (storage.kind == Kind::fixed) bytes += storage.bytes;
  }
  return bytes;
}

size_t Schedule::largest_value() const {
  return storages.empty() ? 0 : std::ranges::max_element(storages, {}, &Storage::bytes)->bytes;
}

Schedule make_schedule(const Executable& executable, const PreparedGraph& graph,
                       const PreparedSegment& segment, std::span<const Slot> slots,
                       std::span<const Tensor> elements, Streams& streams) {
  return Scheduler(executable, graph, segment, streams).make(slots, elements);
}

}  // namespace bp
