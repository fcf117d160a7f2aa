#include "exec/guard.hpp"

#include <algorithm>
#include <array>

namespace bp {
namespace {

constexpr unsigned char kPoison = 0xFF;
/// Not a value that a kernel is likely to write, in any dtype.
constexpr unsigned char kFence = 0xA5;

/// Calls `visit(storage, holds_input)` for what the kernel writes.
template <class Visit>
void each_written(const Schedule& schedule, const Action& action, const Visit& visit) {
  for (const Action::Binding& binding : action.bindings) {
    if (action.kernel->abi().entries()[binding.entry].output)
      visit(schedule.storages[binding.storage], binding.overwrites);
  }
  if (action.scratch >= 0) visit(schedule.storages[action.scratch], false);
}

Address shifted(Address address, ptrdiff_t bytes) {
  address.offset += bytes;
  return address;
}

std::array<Address, 2> fences(const Storage& storage) {
  return {shifted(storage.address, -static_cast<ptrdiff_t>(kGuardBytes)),
          shifted(storage.address, static_cast<ptrdiff_t>(storage.bytes))};
}

void fill(const Address& address, size_t bytes, unsigned char pattern) {
  std::vector<unsigned char> source(bytes, pattern);
  if (bytes > 0) copy_now(address, {nullptr, source.data(), 0}, bytes);
}

}  // namespace

void poison(const Schedule& schedule, const Action& action, Streams& streams) {
  streams.finish();
  // What is read from beyond an input then spoils the result. An output's fences go on top.
  for (const Action::Binding& binding : action.bindings) {
    const Storage& storage = schedule.storages[binding.storage];
    if (storage.kind != Storage::Kind::arena ||
        action.kernel->abi().entries()[binding.entry].output)
      continue;
    for (const Address& fence : fences(storage)) fill(fence, kGuardBytes, kPoison);
  }
  each_written(schedule, action, [](const Storage& storage, bool holds_input) {
    if (!holds_input) fill(storage.address, storage.bytes, kPoison);
    for (const Address& fence : fences(storage)) fill(fence, kGuardBytes, kFence);
  });
}

void check_guards(const Schedule& schedule, const Action& action, Streams& streams) {
  streams.finish();
  each_written(schedule, action, [&](const Storage& storage, bool) {
    std::array<unsigned char, kGuardBytes> seen{};
    const char* side = "before";
    for (const Address& fence : fences(storage)) {
      copy_now({nullptr, seen.data(), 0}, fence, seen.size());
      if (std::ranges::count(seen, kFence) != std::ssize(seen)) {
        fail(BP_FAILED, action.kernel->device()->name(), " wrote outside its memory in ",
             quote(action.kernel->lead().name), " (", action.kernel->ops(), "): ", side,
             storage.value == kAbsent ? " its scratch" : " an output");
      }
      side = "after";
    }
  });
}

}  // namespace bp
