/* Prints the best rate at which argv[1] threads read memory, in GB/s. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { kBytes = 1 << 30, kLine = 64, kMostThreads = 1024, kMostStreams = 8, kTries = 6 };

/* A thread reads several streams side by side, as one may not keep the memory busy. */
typedef struct {
  const unsigned char* start;
  size_t streams;
  size_t stream_bytes;
  unsigned sum;
} Share;

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (1e-9 * (double)now.tv_nsec);
}

/* One byte brings its whole cache line from memory. */
static void* read_share(void* argument) {
  Share* share = argument;
  unsigned sum = 0;
  for (size_t at = 0; at < share->stream_bytes; at += kLine) {
    for (size_t i = 0; i < share->streams; ++i) sum += share->start[(i * share->stream_bytes) + at];
  }
  share->sum = sum;
  return NULL;
}

/* In bytes a second, or 0 if a thread cannot start. */
static double rate(const unsigned char* buffer, size_t threads, size_t streams) {
  static Share shares[kMostThreads];
  static pthread_t ids[kMostThreads];
  /* An odd number of lines, so that the streams do not meet in one set of the cache. */
  const size_t stream_bytes = (((kBytes / kLine / threads / streams) - 1) | 1U) * kLine;
  const double start = seconds();
  size_t started = 0;
  for (; started < threads; ++started) {
    shares[started] =
        (Share){buffer + (started * streams * stream_bytes), streams, stream_bytes, 0};
    if (pthread_create(&ids[started], NULL, read_share, &shares[started]) != 0) break;
  }
  for (size_t i = 0; i < started; ++i) pthread_join(ids[i], NULL);
  return started < threads ? 0 : (double)(threads * streams * stream_bytes) / (seconds() - start);
}

int main(int argc, char** argv) {
  const size_t threads = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
  if (threads < 1 || threads > kMostThreads) return 2;
  void* buffer = mmap(NULL, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (buffer == MAP_FAILED) return 1;
  madvise(buffer, kBytes, MADV_HUGEPAGE);
  memset(buffer, 1, kBytes);
  double best = 0;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    for (size_t streams = 1; streams <= kMostStreams; streams *= 2) {
      const double found = rate(buffer, threads, streams);
      if (found > best) best = found;
    }
  }
  printf("%.1f\n", best / 1e9);
  return best > 0 ? 0 : 1;
}
