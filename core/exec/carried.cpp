#include "exec/carried.hpp"

#include "base/error.hpp"
#include "exec/inputs.hpp"

namespace bp {
namespace {

/// Keeps or undoes the latest run's state, if it is known how that run ended.
void settle(CarriedState::Carry& carry) {
  if (!carry.state.made || !carry.state.made->settled()) return;
  if (!carry.state.made->succeeds()) {
    carry.failure = carry.state.made;
    std::swap(carry.state, carry.earlier);
    if (carry.state.made && !carry.state.made->succeeds()) carry.state = {{}, {}, {}, true};
  }
  carry.state.made.reset();
  carry.earlier = {};
}

}  // namespace

CarriedState::CarriedState(const Model& model)
    : model_(model),
      by_output_(model.outputs.size(), kNone),
      carried_inputs_(num_input_ports(model)) {}

void CarriedState::add(size_t output, size_t input) {
  if (by_output_[output] != kNone || carried_inputs_[input]) {
    fail(BP_INVALID, quote(model_.outputs[output].name), " or ",
         quote(input_port(model_, input).name), " is carried already");
  }
  carries_.push_back({output, input, {}, {}, {}, nullptr});
  by_output_[output] = carries_.size() - 1;
  carried_inputs_[input] = true;
}

CarriedState::Carry* CarriedState::of_output(size_t output) {
  return by_output_[output] == kNone ? nullptr : &carries_[by_output_[output]];
}

void CarriedState::supply(std::span<const Tensor*> inputs) {
  for (Carry& carry : carries_) settle(carry);
  for (const Carry& carry : carries_) {
    if (inputs[carry.input] != nullptr) continue;
    if (carry.failure && !carry.failure->reported()) {
      try {
        carry.failure->wait();
      } catch (const Error& error) {
        fail(error.status(), "an earlier run failed after it had returned: ", error.what());
      }
    }
    if (carry.state.lost) {
      fail(BP_FAILED, "the state carried to ", quote(input_port(model_, carry.input).name),
           " is lost, because more runs were queued behind one that failed; pass that input again");
    }
    if (carry.state.slot.has_value()) inputs[carry.input] = &carry.state.slot.tensor;
  }
}

void CarriedState::commit(const std::shared_ptr<const Plan>& plan, const EventPtr& fence) noexcept {
  for (Carry& carry : carries_) {
    if (fence) {
      std::swap(carry.earlier, carry.state);
    } else {
      carry.earlier = {};
    }
    std::swap(carry.state.slot, carry.next);
    carry.next.clear();
    carry.state.plan = plan;
    carry.state.made = fence;
    carry.state.lost = false;
    carry.failure.reset();
  }
}

}  // namespace bp
