#include "leaks.hpp"

#include <malloc.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <fstream>

#include "output/text.hpp"

namespace backplane::conformance {
namespace {

// A slow or large leak is believed early, but never before so many batches.
constexpr int kFewestBatches = 3;
constexpr std::chrono::seconds kLongestSearch{3};
constexpr int64_t kMostBytes = int64_t{256} << 20U;
/// Address space grows by whole pages.
constexpr int64_t kLeastMapped = 2048;

enum Gauge { kDevice, kHeap, kMapped, kGauges };
using Reading = std::array<int64_t, kGauges>;

/// The bytes in use, each but for a constant.
Reading read_gauges(const Subject& subject) {
  Reading used{};
  if (subject.device.info().host_memory == 0) {
    used[kDevice] = -static_cast<int64_t>(subject.device.memory().free);
  }
  // The sanitizers hold freed memory back, and look for leaks themselves.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  std::ifstream("/proc/self/statm") >> used[kMapped];
  used[kMapped] *= sysconf(_SC_PAGESIZE);
#if __GLIBC_PREREQ(2, 33)
  const auto heap = mallinfo2();
#else
  const auto heap = mallinfo();
#endif
  used[kHeap] = static_cast<int64_t>(heap.uordblks) + static_cast<int64_t>(heap.hblkhd);
#endif
  return used;
}

}  // namespace

void expect_no_leak(const Subject& subject, const Repetition& repetition,
                    const std::function<void()>& work) {
  size_t done = 0;
  const auto repeat = [&](size_t count) {
    try {
      for (const size_t end = done + count; done < end; ++done) work();
    } catch (const Error& error) {
      if (done == 0 || error.status() != BP_OUT_OF_MEMORY) throw;
      throw Wrong(bp::concat("it leaks memory, and has none left after ",
                             bp::counted(done, repetition.unit), ": ", error.what()));
    }
    return read_gauges(subject);
  };
  const auto deadline = std::chrono::steady_clock::now() + kLongestSearch;
  const Reading least = {1, repetition.least_host, std::max(repetition.least_host, kLeastMapped)};
  std::vector<Gauge> growing = {kDevice, kHeap, kMapped};
  // Idle memory that the core freed meanwhile would hide a leak.
  subject.runtime.trim();
  Reading before = repeat(std::max<size_t>(repetition.first / 4, 1));
  for (int batch = 0;; ++batch) {
    const auto count = static_cast<int64_t>(repetition.first << batch);
    const Reading after = repeat(count);
    std::erase_if(growing, [&](Gauge g) { return after[g] - before[g] < count * least[g]; });
    if (growing.empty()) return;
    const int64_t lost = after[growing[0]] - before[growing[0]];
    if (batch + 1 >= kFewestBatches && (done >= repetition.most || lost > kMostBytes ||
                                        std::chrono::steady_clock::now() > deadline)) {
      throw Wrong(bp::concat("it leaks about ", bp::byte_size(lost / count), " of ",
                             growing[0] == kDevice ? "device" : "host", " memory for each ",
                             repetition.unit));
    }
    before = after;
  }
}

}  // namespace backplane::conformance
