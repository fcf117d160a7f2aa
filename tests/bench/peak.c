/* Prints one core's best rate of f32 multiply-adds, in GFLOP/s. Compiled for the machine at hand.
 */
#include <stdio.h>
#include <time.h>

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef float Vector __attribute__((vector_size(VECTOR_BYTES)));
enum { kChains = 12, kSteps = 1 << 21, kTries = 30 };

/* Volatile, so that the compiler can neither foresee the sums nor drop them. */
static volatile float seed = 0.5F;
static volatile Vector sink;

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (1e-9 * (double)now.tv_nsec);
}

int main(void) {
  double best = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const Vector zero = {0};
    const Vector half = zero + seed;
    Vector sums[kChains];
    for (int i = 0; i < kChains; ++i) sums[i] = zero + seed;
    const double start = seconds();
    for (int step = 0; step < kSteps; ++step) {
      for (int i = 0; i < kChains; ++i) sums[i] = (sums[i] * half) + half;
    }
    for (int i = 0; i < kChains; ++i) sink = sums[i];
    const double rate = 2.0 * VECTOR_BYTES / sizeof(float) * kChains * kSteps / (seconds() - start);
    if (rate > best) best = rate;
  }
  printf("%.1f\n", best / 1e9);
  return 0;
}
