#include "exec/control.hpp"

#include <algorithm>
#include <array>

#include "exec/empty_loop.hpp"
#include "exec/join_split.hpp"

namespace bp {
namespace {

using Slots = std::vector<Slot>;

Slots one(Slot slot) {
  Slots slots(1);
  slots[0] = std::move(slot);
  return slots;
}

Slot tensor_slot(Tensor tensor, bool fresh) { return {std::move(tensor), {}, std::nullopt, fresh}; }

Slots sequence_slot(Sequence items) { return one({{}, {}, std::move(items), false}); }

/// One node, with its operands.
struct Control {
  const Node& node;
  std::span<Slot> inputs;
  std::span<BodyRunner> bodies;
  const Run& run;

  bool given(size_t i) const { return i < inputs.size() && inputs[i].has_value(); }

  static const Tensor& tensor(const Slot& slot) {
    if (!slot.tensor.buffer) fail(BP_INVALID, "a value is not a tensor");
    return slot.tensor;
  }

  const Sequence& sequence() const {
    if (!inputs[0].sequence) fail(BP_INVALID, "input 0 is not a sequence");
    return *inputs[0].sequence;
  }

  int64_t scalar(const Slot& slot) const {
    if (element_count(tensor(slot).shape) != 1)
      fail(BP_INVALID, "expected one element, not the shape ", slot.tensor.shape);
    return load_int(slot.tensor.dtype, run.streams.read(slot.tensor).buffer->address().buffer, 0);
  }

  Slot make_scalar(DType dtype, int64_t value) const {
    Tensor result{dtype, {}, run.streams.allocate(nullptr, bits(dtype) / 8), nullptr};
    store_int(dtype, result.buffer->address().buffer, 0, value);
    return tensor_slot(std::move(result), true);
  }

  /// Input `i` as a place in the sequence, of which there are `places`. The last if left out.
  ptrdiff_t position(size_t i, ptrdiff_t places) const {
    const ptrdiff_t length = std::ssize(sequence());
    const int64_t asked = given(i) ? scalar(inputs[i]) : places - 1;
    if (asked < -length || asked >= places)
      fail(BP_INVALID, "position ", asked, " is outside a sequence of ", length);
    return asked < 0 ? asked + length : asked;
  }

  /// Runs a body whose first inputs are set, and returns its outputs.
  Slots call(GraphRunner& body) const {
    const size_t count = body.graph().inputs.size();
    for (size_t i = 1; i <= node.captures; ++i) body.input(count - i) = inputs[inputs.size() - i];
    body.run(run);
    Slots outputs(body.graph().outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = body.output(i);
    body.retire(run.streams);
    return outputs;
  }
};

/// Copies what a loop's body captures to where the body reads it, once instead of on every trip.
void move_captures(const Control& c, const GraphRunner& body) {
  for (size_t i = c.inputs.size() - c.node.captures; i < c.inputs.size(); ++i) {
    Tensor& tensor = c.inputs[i].tensor;
    const std::optional<Device*> space = body.prepared().input_spaces[i];
    if (!space || !tensor.buffer || tensor.buffer->device().get() == *space) continue;
    const Tensor original = tensor;
    tensor.buffer = c.run.streams.allocate(*space, tensor.bytes());
    c.run.copy(*tensor.buffer, original, body.graph()[body.graph().inputs[i]].name);
  }
}

/// Makes at least one trip, leaves the carried values in `state`, and returns the scan outputs.
std::vector<Tensor> iterate(const Control& c, std::span<Slot> state, int64_t trips) {
  GraphRunner& body = c.bodies[0].get(c.run);
  Streams& streams = c.run.streams;
  const size_t carried = state.size();
  move_captures(c, body);
  std::vector<std::vector<Tensor>> scans(body.graph().outputs.size() - 1 - carried);
  bool go_on = true;
  for (int64_t trip = 0; trip < trips && go_on; ++trip) {
    c.run.poll();
    streams.limit_retired();
    body.input(0) = c.make_scalar(DType::i64, trip);
    body.input(1) = c.make_scalar(DType::boolean, 1);
    for (size_t i = 0; i < 2; ++i) {
      // Some exporters declare these two with the shape [1].
      if (body.graph()[body.graph().inputs[i]].facts.rank() == 1) body.input(i).tensor.shape = {1};
    }
    for (size_t i = 0; i < carried; ++i) body.input(2 + i) = std::exchange(state[i], {});
    Slots outputs = c.call(body);
    for (size_t i = 0; i < carried; ++i) state[i] = std::exchange(outputs[1 + i], {});
    for (size_t i = 0; i < scans.size(); ++i)
      scans[i].push_back(streams.read(Control::tensor(outputs[1 + carried + i])));
    go_on = c.scalar(outputs[0]) != 0;
    for (Slot& slot : outputs) retire(slot, streams);
  }
  std::vector<Tensor> stacked;
  for (auto& items : scans)
    stacked.push_back(join_tensors(std::exchange(items, {}), 0, true, streams));
  return stacked;
}

Slots loop(const Control& c) {
  const std::span<Slot> state = c.inputs.subspan(2, c.inputs.size() - c.node.captures - 2);
  const int64_t trips = c.given(0) ? c.scalar(c.inputs[0]) : INT64_MAX;
  const bool starts = trips > 0 && (!c.given(1) || c.scalar(c.inputs[1]) != 0);
  std::vector<Tensor> scans =
      starts ? iterate(c, state, trips)
             : empty_scan_outputs(c.node, c.bodies[0].plan().graph, c.inputs, c.run.streams);
  Slots results;
  for (Slot& slot : state) results.push_back(std::exchange(slot, {}));
  for (Tensor& scan : scans) results.push_back(tensor_slot(std::move(scan), true));
  return results;
}

Slots pass_on(const Control& c) {
  return one(c.given(0) ? std::exchange(c.inputs[0], {}) : Slot());
}

struct Row {
  std::string_view op;
  Slots (*run)(const Control&);
};

constexpr std::array kRows{
    Row{"If",
        [](const Control& c) {
          return c.call(c.bodies[c.scalar(c.inputs[0]) != 0 ? 0 : 1].get(c.run));
        }},
    Row{"Loop", loop},
    Row{"Identity", pass_on},
    Row{"Optional", pass_on},
    Row{"OptionalHasElement",
        [](const Control& c) { return one(c.make_scalar(DType::boolean, c.given(0) ? 1 : 0)); }},
    Row{"OptionalGetElement",
        [](const Control& c) {
          if (!c.given(0)) fail(BP_INVALID, "the optional has no value");
          return pass_on(c);
        }},
    Row{"SequenceEmpty", [](const Control&) { return sequence_slot({}); }},
    Row{"SequenceConstruct",
        [](const Control& c) {
          std::vector<Tensor> items;
          for (const Slot& input : c.inputs) items.push_back(Control::tensor(input));
          return sequence_slot(Sequence(items));
        }},
    Row{"SequenceLength",
        [](const Control& c) { return one(c.make_scalar(DType::i64, std::ssize(c.sequence()))); }},
    Row{"SequenceAt",
        [](const Control& c) {
          return one(tensor_slot(c.sequence()[c.position(1, std::ssize(c.sequence()))], false));
        }},
    Row{"SequenceInsert",
        [](const Control& c) {
          const ptrdiff_t place = c.position(2, std::ssize(c.sequence()) + 1);
          return sequence_slot(c.sequence().inserted(place, Control::tensor(c.inputs[1])));
        }},
    Row{"SequenceErase",
        [](const Control& c) {
          return sequence_slot(c.sequence().erased(c.position(1, std::ssize(c.sequence()))));
        }},
    Row{"SplitToSequence",
        [](const Control& c) {
          return sequence_slot(Sequence(split_tensor(
              Control::tensor(c.inputs[0]), c.given(1) ? &Control::tensor(c.inputs[1]) : nullptr,
              c.node.get_int("axis"), c.node.get_int("keepdims", 1) != 0, c.run.streams)));
        }},
    Row{"ConcatFromSequence",
        [](const Control& c) {
          return one(tensor_slot(join_tensors(c.sequence().items(), c.node.get_int("axis"),
                                              c.node.get_int("new_axis") != 0, c.run.streams),
                                 true));
        }},
};

}  // namespace

std::vector<Slot> run_control_node(const Node& node, std::span<Slot> inputs,
                                   std::span<BodyRunner> bodies, const Run& run) {
  const auto* row = std::ranges::find(kRows, node.op, &Row::op);
  try {
    if (row == kRows.end()) fail(BP_INVALID, "it cannot take a sequence or an optional");
    return row->run({node, inputs, bodies, run});
  } catch (const Error& error) {
    if (error.status() != BP_INVALID) throw;
    fail(BP_INVALID, "in ", quote(node.name), " (", printable(node.op), "): ", error.what());
  }
}

}  // namespace bp
