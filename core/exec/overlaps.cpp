#include "exec/overlaps.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace bp {

void Overlaps::add(const Tensor& tensor, ptrdiff_t output) {
  const size_t bytes = tensor.buffer ? tensor.bytes() : 0;
  if (bytes == 0) return;
  const Address address = tensor.buffer->address();
  const uintptr_t start = reinterpret_cast<uintptr_t>(address.buffer) + address.offset;
  ranges_.push_back({address.device, start, start + bytes,
                     address.device == nullptr ? nullptr : address.buffer, output});
}

void Overlaps::find(std::span<const Tensor* const> inputs, std::span<Tensor* const> outputs,
                    std::span<const Port> output_ports) {
  any_ = false;
  ranges_.clear();
  for (ptrdiff_t i = 0; i < std::ssize(outputs); ++i) add(*outputs[i], i);
  if (ranges_.empty()) return;
  for (const Tensor* input : inputs) add(*input, -1);
  std::ranges::sort(ranges_, {}, [](const Range& range) {
    return std::pair(reinterpret_cast<uintptr_t>(range.device), range.start);
  });
  shared_.assign(outputs.size(), false);
  const auto reaches = [](const Range* earlier, const Range& later) {
    return earlier != nullptr && earlier->device == later.device && later.start < earlier->end;
  };
  // Of the ranges so far on this device, and of the outputs among them, those that end last.
  const Range* furthest = nullptr;
  const Range* furthest_output = nullptr;
  for (size_t i = 0; i < ranges_.size(); ++i) {
    const Range& range = ranges_[i];
    if (range.output >= 0) {
      if (reaches(furthest_output, range) && furthest_output->handle == range.handle) {
        const auto [a, b] = std::minmax(furthest_output->output, range.output);
        fail(BP_INVALID, "the tensors given for outputs ", quote(output_ports[a].name), " and ",
             quote(output_ports[b].name), " share memory");
      }
      if (reaches(furthest, range) || (i + 1 < ranges_.size() && reaches(&range, ranges_[i + 1])))
        shared_[range.output] = any_ = true;
      if (!reaches(furthest_output, range) || range.end > furthest_output->end)
        furthest_output = &range;
    }
    if (!reaches(furthest, range) || range.end > furthest->end) furthest = &range;
  }
}

}  // namespace bp
