// CarriedState between runs: reading it, cutting it back, reordering it and copying it.
#include <algorithm>

#include "base/error.hpp"
#include "exec/carried.hpp"
#include "exec/inputs.hpp"

namespace bp {
namespace {

constexpr size_t kTokenAxis = KvCaches::kTokenAxis;

}  // namespace

void CarriedState::bind(size_t input, const Tensor* tensor, Device* space) {
  if (by_input_[input] != SIZE_MAX)
    fail(BP_INVALID, name_of(carries_[by_input_[input]]), " is carried, so it cannot be bound");
  streams_.wait_for_earlier_runs();
  if (tensor == nullptr) {
    bound_.erase(input);
    return;
  }
  Tensor copy = allocate_tensor(space == nullptr ? nullptr : space->shared_from_this(),
                                tensor->dtype, tensor->shape);
  if (space == nullptr && streams_.shares()) copy.buffer = streams_.allocate(nullptr, copy.bytes());
  copy_tensor(*tensor, copy);
  bound_[input] = std::move(copy);
}

CarriedState::Carry& CarriedState::with_value(size_t input) {
  if (by_input_[input] == SIZE_MAX)
    fail(BP_INVALID, "no output is carried to ", quote(input_port(model_, input).name));
  Carry& carry = carries_[by_input_[input]];
  settle(carry);
  require_usable(carry);
  if (!carry.state.slot.has_value())
    fail(BP_INVALID, name_of(carry), " has no state until a run has succeeded");
  return carry;
}

Block CarriedState::used_part(const Carry& carry) {
  Block block{carry.state.slot.tensor.shape};
  if (carry.state.length != kUnknown && !carry.cache->slides)
    block.extents[kTokenAxis] = carry.state.length;
  return block;
}

Tensor CarriedState::read(size_t input) {
  streams_.wait_for_earlier_runs();
  const Carry& carry = with_value(input);
  const Slot& slot = carry.state.slot;
  const Block block = used_part(carry);
  const Shape& shape = carry.state.fixed ? slot.tensor.shape : block.extents;
  Tensor host = streams_.read(copy_block(slot, block, shape, streams_));
  streams_.finish();
  return host;
}

template <class Change>
void CarriedState::edit(std::span<const size_t> inputs, int64_t axis, const Change& change) {
  streams_.wait_for_earlier_runs();
  std::map<size_t, State> changed;
  for (size_t i = 0; i < (inputs.empty() ? carries_.size() : inputs.size()); ++i) {
    const Carry& carry = with_value(inputs.empty() ? carries_[i].input : inputs[i]);
    const Shape& shape = carry.state.slot.tensor.shape;
    if (axis < -std::ssize(shape) || axis >= std::ssize(shape))
      fail(BP_INVALID, name_of(carry), " has the shape ", used_part(carry).extents, ", so no axis ",
           axis);
    changed[carry.input] = change(carry, axis < 0 ? axis + shape.size() : axis);
  }
  streams_.finish();
  for (auto& [input, state] : changed) carries_[by_input_[input]].state = std::move(state);
}

void CarriedState::truncate(std::span<const size_t> inputs, int64_t axis, int64_t length) {
  edit(inputs, axis, [&](const Carry& carry, size_t along) {
    State state = carry.state;
    Shape& shape = state.slot.tensor.shape;
    Block block = used_part(carry);
    const bool tokens = carry.cache != nullptr && along == kTokenAxis;
    if (tokens && carry.cache->slides &&
        (state.length == kUnknown || state.length > shape[along])) {
      fail(BP_UNSUPPORTED, "the sliding cache ", name_of(carry),
           " may have dropped tokens, so it cannot be cut back; run the shorter sequence again");
    }
    if (length < 0 || length > block.extents[along]) {
      fail(BP_INVALID, name_of(carry), " has the length ", block.extents[along], " along axis ",
           axis, ", so it cannot be cut back to ", length);
    }
    if (tokens && (state.length != kUnknown || state.fixed)) {
      if (state.length != kUnknown) state.length = std::min(state.length, length);
      return state;
    }
    Shape shorter = shape;
    shorter[along] = block.extents[along] = length;
    const Shape& strides = state.slot.strides;
    // Along the axis that has the spare room, nothing needs to move.
    if (length > 0 && along > 0 && !strides.empty() &&
        strides[along - 1] > strides[along] * shape[along]) {
      shape = std::move(shorter);
    } else {
      state.slot = {copy_block(carry.state.slot, block, std::move(shorter), streams_), {}, {}};
    }
    return state;
  });
}

void CarriedState::reorder(std::span<const size_t> inputs, int64_t axis,
                           std::span<const int64_t> indices) {
  if (indices.empty()) fail(BP_INVALID, "there must be at least one index");
  edit(inputs, axis, [&](const Carry& carry, size_t along) {
    State state = carry.state;
    Block block{used_part(carry).extents, indices, along};
    if (carry.cache != nullptr && along == kTokenAxis)
      fail(BP_INVALID, "the tokens of the cache ", name_of(carry), " cannot be reordered");
    for (const int64_t index : indices) {
      if (index >= 0 && index < block.extents[along]) continue;
      fail(BP_INVALID, "the index ", index, " is out of range, since ", name_of(carry), " has ",
           block.extents[along], " along axis ", axis);
    }
    Shape shape = state.slot.tensor.shape;
    shape[along] = block.extents[along] = std::ssize(indices);
    state.slot = {copy_block(carry.state.slot, block, std::move(shape), streams_), {}, {}};
    return state;
  });
}

void CarriedState::copy_from(CarriedState& source) {
  streams_.wait_for_earlier_runs();
  source.streams_.wait_for_earlier_runs();
  for (Carry& carry : source.carries_) {
    settle(carry);
    source.require_usable(carry);
  }
  std::vector<Carry> carries = source.carries_;
  for (Carry& carry : carries) {
    Slot& slot = carry.state.slot;
    if (slot.has_value())
      slot = {copy_block(slot, used_part(carry), slot.tensor.shape, streams_), {}, {}};
  }
  streams_.finish();
  // Bound tensors are never written, so they can be shared.
  bound_ = std::map(source.bound_);
  carries_ = std::move(carries);
  kv_ = source.kv_;
  ports_ = source.ports_;
  by_output_ = source.by_output_;
  by_input_ = source.by_input_;
}

}  // namespace bp
