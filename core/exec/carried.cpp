// CarriedState's part in a run.
#include "exec/carried.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.hpp"
#include "exec/inputs.hpp"

namespace bp {
namespace {

constexpr size_t kTokenAxis = KvCaches::kTokenAxis;

/// Growing by a share keeps the cost of copying, for each token, constant.
int64_t capacity_for(int64_t length) {
  constexpr int64_t kStep = 64;
  return (length + (length / 2) + (2 * kStep) - 1) / kStep * kStep;
}

/// A full sliding cache drops as many tokens at once as its window can spare.
bool drops_tokens(int64_t capacity, int64_t window, int64_t before, int64_t after) {
  const int64_t gap = std::max<int64_t>(capacity - window + 1, 1);
  const auto drops = [&](int64_t total) {
    return (std::max(total, capacity) - capacity + gap - 1) / gap;
  };
  return drops(before) != drops(after);
}

/// How long an axis could be with the slot's buffer and strides.
int64_t room(const Slot& slot, size_t axis) {
  if (slot.strides.empty()) return 0;
  const auto elements =
      static_cast<int64_t>(slot.tensor.buffer->size() * 8 / bits(slot.tensor.dtype));
  return (axis == 0 ? elements : slot.strides[axis - 1]) / std::max<int64_t>(slot.strides[axis], 1);
}

}  // namespace

CarriedState::CarriedState(const Model& model, Streams& streams)
    : model_(model),
      streams_(streams),
      by_output_(model.outputs.size(), SIZE_MAX),
      by_input_(num_input_ports(model), SIZE_MAX) {}

std::string CarriedState::name_of(const Carry& carry) const {
  return quote(input_port(model_, carry.input).name);
}

void CarriedState::add(size_t output, size_t input) {
  Carry carry;
  carry.output = output;
  carry.input = input;
  if (by_output_[output] != SIZE_MAX || by_input_[input] != SIZE_MAX) {
    fail(BP_INVALID, quote(model_.outputs[output].name), " or ", name_of(carry),
         " is carried already");
  }
  if (bound_.contains(input))
    fail(BP_INVALID, name_of(carry), " is bound, so it cannot be carried");
  if (!kv_) kv_ = std::make_shared<KvCaches>(find_kv_caches(model_.graph));
  const auto cache = std::ranges::find(kv_->caches, input, &KvCaches::Cache::input);
  if (cache != kv_->caches.end() && cache->output == output) carry.cache = &*cache;
  auto ports = ports_ ? *ports_ : std::vector<std::pair<size_t, size_t>>();
  ports.emplace_back(output, input);
  CarriedPorts shared = std::make_shared<decltype(ports)>(std::move(ports));
  carries_.push_back(std::move(carry));
  ports_ = std::move(shared);
  by_output_[output] = by_input_[input] = carries_.size() - 1;
}

std::optional<size_t> CarriedState::input_of(size_t output) const {
  if (by_output_[output] == SIZE_MAX) return std::nullopt;
  return carries_[by_output_[output]].input;
}

/// Keeps or undoes the latest run's state, if it is known how that run ended.
void CarriedState::settle(Carry& carry) {
  if (!carry.state.made || !carry.state.made->settled()) return;
  if (!carry.state.made->succeeds()) {
    carry.failure = carry.state.made;
    std::swap(carry.state, carry.earlier);
    if (carry.state.made && !carry.state.made->succeeds()) carry.state = {{}, {}, {}, true};
  }
  carry.state.made.reset();
  carry.earlier = {};
}

void CarriedState::require_device(const Carry& carry) const {
  const BufferPtr& buffer = carry.state.slot.tensor.buffer;
  const std::string loss = buffer && buffer->device() ? buffer->device()->loss() : "";
  if (loss.empty()) return;
  fail(BP_UNAVAILABLE, "the state carried to ", name_of(carry), " is lost, because ", loss,
       "; pass that input again");
}

void CarriedState::require_usable(const Carry& carry) const {
  if (carry.failure && !carry.failure->reported()) {
    try {
      carry.failure->wait();
    } catch (const Error& error) {
      fail(error.status(), "an earlier run failed after it had returned: ", error.what());
    }
  }
  require_device(carry);
  if (!carry.state.lost) return;
  fail(BP_FAILED, "the state carried to ", name_of(carry),
       " is lost, because more runs were queued behind one that failed; pass that input again");
}

void CarriedState::fail_full(const Carry& carry, int64_t capacity, int64_t tokens) const {
  fail(BP_INVALID, "the cache ", name_of(carry), " has a fixed capacity of ", capacity,
       " tokens, and this run needs ", tokens,
       "; shorten the sequence, or start it with a larger or an empty cache");
}

void CarriedState::supply(std::span<const Tensor*> inputs) {
  for (Carry& carry : carries_) settle(carry);
  for (Carry& carry : carries_) {
    carry.passed = inputs[carry.input];
    carry.next.length = kUnknown;
    carry.may_drop = carry.cache != nullptr && carry.cache->slides;
    carry.next.fixed = carry.passed == nullptr && carry.state.fixed;
    if (carry.passed != nullptr) continue;
    require_usable(carry);
    if (carry.state.slot.has_value()) inputs[carry.input] = &carry.state.slot.tensor;
  }
  for (const auto& [input, tensor] : bound_) {
    if (inputs[input] == nullptr) inputs[input] = &tensor;
  }
}

void CarriedState::make_room(std::span<const Tensor*> inputs) {
  const auto is_cache = [](const Carry& carry) { return carry.cache != nullptr; };
  if (!kv_ || !kv_->length ||
      std::ranges::count_if(carries_, is_cache) != std::ssize(kv_->caches)) {
    return;
  }
  const auto& [input, axis, tokens] = *kv_->length;
  const Tensor& given = *inputs[input];
  const bool on_host = !given.buffer->device();
  const auto extent = [](const Tensor& of, size_t at) {
    return at < of.shape.size() ? of.shape[at] : 0;
  };
  streams_.await_writer(*given.buffer);
  if (on_host) streams_.before_host_work();
  const auto number = [](const Tensor& host) {
    return host.bytes() == 0 ? 0 : load_int(host.dtype, host.buffer->address().buffer, 0);
  };
  const int64_t total = axis      ? extent(given, *axis)
                        : on_host ? number(given)
                                  : number(streams_.read(given));
  if (total <= 0 || total > INT32_MAX / 2) return;
  const int64_t fresh = extent(*inputs[tokens.input], tokens.axis);
  // Sequences may be shorter than the total, but for a single one whose mask is full.
  const bool exact =
      extent(*inputs[tokens.input], 0) == 1 &&
      (!axis || (on_host && given.bytes() > 0 &&
                 load_int(given.dtype, given.buffer->address().buffer, total - 1) != 0));
  int64_t least = INT64_MAX;
  for (Carry& carry : carries_) {
    // The node itself refuses another rank.
    if (carry.cache == nullptr || inputs[carry.input]->shape.size() != 4) continue;
    if (carry.cache->slides) {
      const int64_t capacity = inputs[carry.input]->shape[kTokenAxis];
      carry.next.length = total;
      carry.may_drop =
          drops_tokens(capacity, carry.cache->window, exact ? total - fresh : 0, total);
    } else {
      least = std::min(least, make_room(carry, inputs[carry.input], total, fresh));
    }
  }
  // An optional input that is fed may change what the model does with the length.
  const bool feeds_more =
      std::ranges::any_of(inputs.subspan(model_.inputs.size()), std::identity());
  if (!on_host || feeds_more || (!axis && element_count(given.shape) != 1)) return;
  raise_length(inputs[input], least != INT64_MAX ? least : std::bit_ceil<uint64_t>(total));
}

int64_t CarriedState::make_room(Carry& carry, const Tensor*& input, int64_t total, int64_t tokens) {
  const int64_t capacity = input->shape[kTokenAxis];
  int64_t used = carry.state.length == kUnknown ? capacity : carry.state.length;
  if (carry.passed != nullptr) {
    const std::optional<Shape>& declared = model_.inputs[carry.input].shape;
    carry.next.fixed = (capacity > 0 && capacity + tokens > total) ||
                       (declared && !declared->empty() && (*declared)[kTokenAxis] >= 0);
    used = std::min(capacity, total);
  }
  if (carry.next.fixed && total > capacity) fail_full(carry, capacity, total);
  carry.next.length = std::max(used, total);
  if (carry.passed == nullptr && total <= capacity) return capacity;

  Block block{input->shape};
  block.extents[kTokenAxis] = used;
  Shape roomy = input->shape;
  if (!carry.next.fixed) roomy[kTokenAxis] = capacity_for(total);
  Slot& slot = carry.passed != nullptr ? carry.staged : carry.state.slot;
  if (carry.passed != nullptr) slot.tensor = *carry.passed;
  streams_.await_writer(*slot.tensor.buffer);
  slot.tensor = copy_block(slot, block, std::move(roomy), streams_);
  slot.strides.clear();
  if (carry.passed == nullptr) carry.state.length = used;
  input = &slot.tensor;
  return slot.tensor.shape[kTokenAxis];
}

void CarriedState::raise_length(const Tensor*& input, int64_t length) {
  const std::optional<size_t> axis = kv_->length->axis;
  raised_.dtype = input->dtype;
  raised_.shape = input->shape;
  if (axis) raised_.shape[*axis] = length;
  // Queued work holds on to a buffer that it still reads.
  if (raised_.buffer.use_count() != 1 || raised_.buffer->size() < raised_.bytes()) {
    raised_.buffer = streams_.allocate(nullptr, raised_.bytes());
  }
  auto* to = static_cast<char*>(raised_.buffer->address().buffer);
  if (axis) {
    const auto* from = static_cast<const char*>(input->buffer->address().buffer);
    const size_t width = bits(input->dtype) / 8;
    const size_t row = input->shape[*axis] * width;
    std::memset(to, 0, raised_.bytes());
    for (size_t i = 0; i < input->bytes() / row; ++i) {
      std::memcpy(to + (i * length * width), from + (i * row), row);
    }
  } else {
    store_int(raised_.dtype, to, 0, length);
  }
  input = &raised_;
}

void CarriedState::present(size_t output, const Plan& plan, Slot& input) {
  Carry& carry = of_output(output);
  // Dropping tokens in place would spoil the state if the run then failed.
  input.writable = (carry.passed == nullptr || carry.staged.has_value()) && !carry.may_drop;
  if (carry.passed != nullptr) return;
  require_device(carry);
  streams_.depend_on(carry.state.made);
  Slot& slot = carry.state.slot;
  if (carry.state.plan.get() != &plan) make_dense(slot, streams_);
  input.strides = slot.strides;
}

BufferPtr CarriedState::extend(const Slot& past, std::span<const int64_t> shape, Device* space,
                               Shape& strides, Streams& streams) {
  const Shape& old = past.tensor.shape;
  if (old.size() != shape.size() || bits(past.tensor.dtype) < 8) return nullptr;
  const auto axis = static_cast<size_t>(std::ranges::mismatch(old, shape).in1 - old.begin());
  const bool grows = axis < old.size();
  if (grows && (old[axis] > shape[axis] ||
                !std::equal(old.begin() + axis + 1, old.end(), shape.begin() + axis + 1))) {
    return nullptr;
  }
  if (past.writable && past.tensor.buffer->device().get() == space &&
      (!grows || room(past, axis) >= shape[axis])) {
    strides = past.strides;
    return past.tensor.buffer;
  }
  if (!grows) return nullptr;
  Shape capacity(shape.begin(), shape.end());
  capacity[axis] = capacity_for(shape[axis]);
  BufferPtr buffer = streams.allocate(space, byte_count(past.tensor.dtype, capacity));
  strides = strides_of(capacity);
  return buffer;
}

void CarriedState::move_to_host() {
  for (Carry& carry : carries_) {
    for (Slot* slot : {&carry.state.slot, &carry.staged, &carry.earlier.slot}) {
      Tensor& tensor = slot->tensor;
      if (!tensor.buffer || !tensor.buffer->device()) continue;
      BufferPtr host = streams_.allocate(nullptr, tensor.buffer->size());
      copy_now(host->address(), tensor.buffer->address(), host->size());
      tensor.buffer = std::move(host);
      tensor.device = nullptr;
    }
  }
}

void CarriedState::take(size_t output, const Tensor& result, const Shape& strides) {
  Carry& carry = of_output(output);
  if (carry.cache != nullptr && carry.next.length == kUnknown) {
    const Shape& past = (carry.passed != nullptr ? *carry.passed : carry.state.slot.tensor).shape;
    if (carry.passed != nullptr) carry.next.fixed = past == result.shape;
    if (carry.next.fixed && past != result.shape)
      fail_full(carry, past[kTokenAxis], result.shape[kTokenAxis]);
  }
  carry.next.slot.tensor = result;
  carry.next.slot.strides = strides;
}

void CarriedState::commit(const std::shared_ptr<const Plan>& plan, const EventPtr& fence) noexcept {
  for (Carry& carry : carries_) {
    if (fence) {
      std::swap(carry.earlier, carry.state);
    } else {
      carry.earlier = {};
    }
    std::swap(carry.state, carry.next);
    carry.state.plan = plan;
    carry.state.made = fence;
    carry.state.lost = false;
    carry.failure.reset();
  }
  roll_back();
}

void CarriedState::roll_back() noexcept {
  for (Carry& carry : carries_) {
    carry.staged.clear();
    carry.next.slot.clear();
    carry.next.plan.reset();
    carry.next.made.reset();
  }
}

}  // namespace bp
