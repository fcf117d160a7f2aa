#include "elementwise/code_table.hpp"

#include <cstring>
#include <numeric>

namespace backplane::cpu {

CodeTable::Bytes CodeTable::every_code() {
  Bytes all{};
  std::iota(all.begin(), all.end(), 0);
  return all;
}

CodeTable::CodeTable(const Machine& machine, const Bytes& results)
    : codes(results),
      is_identity(results == every_code()),
      loop(vector_loop(machine, "Table", DType::u8, DType::u8)) {
  for (size_t i = 0; i < codes.size(); ++i) {
    differences[i] = codes[i] ^ (i % 128 < 16 ? 0 : codes[i - 16]);
  }
}

CodeTable CodeTable::between(const bp::Call& call, const Quantized& from, const Quantized& to) {
  const Machine& machine = machine_of(call);
  Bytes bytes = every_code();
  std::array<float, bytes.size()> reals{};
  const auto apply = [&](Loop step, const Quantized& coded, const void* x, void* y) {
    const void* zero_point = coded.zero_point ? call.constant(coded.zero_point) : &kNoZeroPoint;
    step({{x, call.constant(coded.scale), zero_point}, {1, 0, 0}, y, reals.size(), {}});
  };
  apply(vector_loop(machine, "DequantizeLinear", from.value.dtype()), from, bytes.data(),
        reals.data());
  apply(vector_loop(machine, "QuantizeLinear", DType::f32, to.value.dtype()), to, reals.data(),
        bytes.data());
  return {machine, bytes};
}

void CodeTable::apply(const void* x, void* y, size_t count) const {
  if (!is_identity) {
    loop({{x, this}, {1, 0}, y, count, {}});
  } else if (x != y) {
    std::memcpy(y, x, count);
  }
}

void CodeTable::apply_in_parallel(const Machine& machine, const void* x, void* y,
                                  size_t count) const {
  if (is_identity && x == y) return;
  machine.parallel_ranges(count, 2 * grain_for(1), [&](size_t begin, size_t end, size_t) {
    apply(static_cast<const char*>(x) + begin, static_cast<char*>(y) + begin, end - begin);
  });
}

}  // namespace backplane::cpu
