#include "reference/task.hpp"

#include <algorithm>
#include <string>

namespace reference {
namespace {

void clear_spare_bits(Value value) {
  if (value && value.data() != nullptr && bits(value.dtype()) < 8 && value.bytes() > 0) {
    value.data<uint8_t>()[value.bytes() - 1] = 0;
  }
}

}  // namespace

void Task::run(const Compute& compute) const {
  for (size_t i = 0; i < num_outputs(); ++i) clear_spare_bits(output(i));
  compute(*this);
}

Value Task::shaped_output(size_t i, const Shape& shape) const {
  if (output(i)) call_.set_output(output(i), output(i).dtype(), shape);
  clear_spare_bits(output(i));
  return output(i);
}

Index Task::axis() const { return wrap_index("axis", get_int("axis"), input(0).rank()); }

bool Task::flag(const char* name) const { return get_int(name) != 0; }

Shape Task::list(const char* name, size_t count, Index absent) const {
  const auto values = get_ints(name);
  return values.empty() ? Shape(count, absent) : values.to_vector();
}

void Task::for_ranges(Index count, Index cost,
                      const std::function<void(Index, Index)>& body) const {
  constexpr Index kWorkPerRange = 4096;
  const Index grain = std::max<Index>(1, kWorkPerRange / std::max<Index>(1, cost));
  if (count <= grain) {
    if (count > 0) body(0, count);
    return;
  }
  control_.parallel_for((count + grain - 1) / grain, [&](size_t range, size_t /*worker*/) {
    const Index begin = static_cast<Index>(range) * grain;
    body(begin, std::min(count, begin + grain));
  });
}

void check_range(const char* what, Index value, Index low, Index high) {
  if (value >= low && value <= high) return;
  invalid(std::string(what) + " " + std::to_string(value) + " is out of range [" +
          std::to_string(low) + ", " + std::to_string(high) + "]");
}

Index wrap_index(const char* what, Index index, Index extent) {
  check_range(what, index, -extent, extent - 1);
  return index < 0 ? index + extent : index;
}

}  // namespace reference
