#include "kernels.hpp"

#include <bit>
#include <cstdint>

#include "fibers.hpp"
#include "machine.hpp"

// What kernels/intrinsics.cuh gives to nvcc.
#define BP_DEVICE inline
#define BP_UNROLL
#define BP_NO_UNROLL
#define BP_CUDA_ENTRY(name, Params)                   \
  const host_cuda::Kernel entry_##name(               \
      __FILE__, "bp_" #name, sizeof(bp_cuda::Params), \
      [](const void* params) { bp_cuda::name(*static_cast<const bp_cuda::Params*>(params)); });
#define BP_CUDA_WIDE_ENTRY BP_CUDA_ENTRY

namespace bp_cuda {

inline int thread_index() { return host_cuda::position.thread; }
inline int block_size() { return host_cuda::position.threads; }
inline int64_t block_index() { return host_cuda::position.block; }
inline int64_t grid_size() { return host_cuda::position.blocks; }
inline void sync_block() { host_cuda::wait_for_block(); }
inline void sync_warp() { host_cuda::exchange_in_warp({}); }

inline float shuffle_xor(float value, int lanes) {
  const host_cuda::Share* shares = host_cuda::exchange_in_warp({{std::bit_cast<uint32_t>(value)}});
  return std::bit_cast<float>(shares[(thread_index() % host_cuda::kLanes) ^ lanes].word[0]);
}

inline uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
inline float float_of(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t mask_and_set(uint32_t word, uint32_t mask, uint32_t bits) {
  return (word & mask) | bits;
}

inline uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  }
  return sum;
}

inline void atomic_max(int32_t* word, int32_t value) { *word = value > *word ? value : *word; }

template <class T>
T& shared() {
  static_assert(sizeof(T) <= host_cuda::kSharedBytes);
  return *static_cast<T*>(host_cuda::shared_memory(sizeof(T)));
}

void multiply_tiles(bool bf16, float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);

}  // namespace bp_cuda

#include "every_family.hpp"

// From the PTX manual's "Matrix fragments for mma.m16n8k16 with floating point type", where lane
// 4g + t holds
//   a0..a7: row g for a0, a1, a4, a5, else g + 8; column 2t + i % 2, plus 8 from a4 on
//   b0..b3: row 2t + i % 2, plus 8 from b2 on; column g
//   c0..c3: row g, plus 8 from c2 on; column 2t + i % 2
void bp_cuda::multiply_tiles(bool bf16, float (&c)[4], const uint32_t (&a)[4],
                             const uint32_t (&b)[2]) {
  if (bf16 && host_cuda::position.capability < 80) host_cuda::violation("Turing has no bf16 mma");
  const host_cuda::Share* lanes =
      host_cuda::exchange_in_warp({{a[0], a[1], a[2], a[3], b[0], b[1]}});
  const auto element = [&](int lane, int first_word, int i) {
    return widen(bf16 ? BP_BF16 : BP_F16, lanes[lane].word[first_word + (i / 2)] >> (16 * (i % 2)));
  };
  const int lane = thread_index() % kWarp;
  for (int i = 0; i < 4; ++i) {
    const int row = (lane / 4) + (8 * (i / 2));
    const int column = (2 * (lane % 4)) + (i % 2);
    for (int k = 0; k < 16; ++k) {
      const int t = k % 8 / 2;
      c[i] += element((4 * (row % 8)) + t, 0, (k % 2) + (2 * (row / 8)) + (4 * (k / 8))) *
              element((4 * column) + t, 4, (k % 2) + (2 * (k / 8)));
    }
  }
}

namespace host_cuda {

namespace {
const Kernel* last_kernel = nullptr;
}  // namespace

Kernel::Kernel(const char* source, const char* symbol, size_t bytes,
               void (*run)(const void*)) noexcept
    : file(source), name(symbol), params_bytes(bytes), body(run), previous(last_kernel) {
  last_kernel = this;
}

const Kernel* find_kernel(std::string_view name) {
  const Kernel* kernel = last_kernel;
  while (kernel != nullptr && name != kernel->name) kernel = kernel->previous;
  return kernel;
}

}  // namespace host_cuda
