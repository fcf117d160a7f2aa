#include "services.hpp"

#include <cstring>
#include <random>

#include "leaks.hpp"
#include "output/text.hpp"
#include "threads.hpp"

namespace backplane::conformance {
namespace {

constexpr int64_t kSizes[] = {0, 1, 7, 256, 4097, (int64_t{3} << 20) + 5};
constexpr int64_t kSmall = 4097;

Tensor pattern(int64_t bytes, size_t seed) {
  Tensor tensor = Tensor::empty(DType::u8, {bytes});
  std::minstd_rand random(seed + 1);
  std::generate_n(tensor.data<uint8_t>(), bytes,
                  [&] { return static_cast<uint8_t>(random() >> 8); });
  return tensor;
}

void expect_pattern(const Tensor& tensor, size_t seed) {
  const Tensor expected = pattern(tensor.shape()[0], seed);
  const Tensor actual = tensor.to({});
  if (actual.bytes() > 0 && std::memcmp(actual.data(), expected.data(), actual.bytes()) != 0) {
    throw Wrong(bp::concat(actual.bytes(), " bytes came back changed from ", tensor.device()));
  }
}

void round_trip(const Subject& subject) {
  for (const int64_t size : kSizes) expect_pattern(pattern(size, size).to(subject.device), size);
}

void copy_stops_at_the_end(const Subject& subject) {
  constexpr int64_t kMargin = 256;
  for (const int64_t size : kSizes) {
    const Tensor padded = pattern(size + (2 * kMargin), 0);
    const Tensor inside = Tensor::wrap(padded.data<uint8_t>() + kMargin, DType::u8, {size});
    inside.copy_from(inside.to(subject.device));
    expect_pattern(padded, 0);
  }
}

void buffers_are_distinct(const Subject& subject) {
  constexpr size_t kBuffers = 64;
  std::vector<Tensor> live;
  for (size_t i = 0; i < kBuffers; ++i) {
    live.push_back(pattern(static_cast<int64_t>(1 + (i * 97)), i).to(subject.device));
  }
  // Frees every other buffer for good, and allocates into the gaps.
  for (size_t i = 0; i < kBuffers; i += 2) live[i] = {};
  subject.runtime.trim();
  for (size_t i = 0; i < kBuffers; i += 2) live[i] = pattern(kSmall, i).to(subject.device);
  for (size_t i = 0; i < kBuffers; ++i) expect_pattern(live[i], i);
}

void copy_between(const Device& from, const Device& to) {
  for (const int64_t size : kSizes) {
    const Tensor copy = Tensor::empty(DType::u8, {size}, to);
    copy.copy_from(pattern(size, size).to(from));
    expect_pattern(copy, size);
  }
}

void copy_on_device(const Subject& subject) { copy_between(subject.device, subject.device); }

void copy_with_peer(const Subject& subject) {
  const std::string& name = subject.device.name();
  for (const Device& peer : subject.runtime.devices(name.substr(0, name.find(':')))) {
    if (peer.name() == name) continue;
    copy_between(subject.device, peer);
    copy_between(peer, subject.device);
    return;
  }
  throw Skip("the plugin has only one device");
}

void survives_exhaustion(const Subject& subject) {
  const uint64_t total = subject.device.info().memory_total;
  if (total == 0) throw Skip("the device does not state the size of its memory");
  try {
    // A driver that commits memory lazily may grant this.
    Tensor::empty(DType::u8, {2, static_cast<int64_t>(total)}, subject.device);
  } catch (const Error& error) {
    if (error.status() == BP_FAILED) {
      throw Wrong(
          std::string("too large an allocation must give BP_OUT_OF_MEMORY, not BP_FAILED: ") +
          error.what());
    }
  }
  subject.runtime.trim();
  expect_pattern(pattern(kSmall, 0).to(subject.device), 0);
}

void freed_memory_returns(const Subject& subject) {
  const Tensor source = pattern(kSmall, 0);
  expect_no_leak(subject, {"buffer", 32, 2048}, [&] {
    source.to(subject.device).to({});
    subject.runtime.trim();
  });
}

void copies_from_many_threads(const Subject& subject) {
  constexpr size_t kCopies = 16;
  on_threads([&](size_t thread) {
    for (size_t i = thread * kCopies; i < (thread + 1) * kCopies; ++i) {
      expect_pattern(pattern(kSmall, i).to(subject.device), i);
    }
  });
}

struct MemoryCase {
  const char* name;
  void (*run)(const Subject&);
};

constexpr MemoryCase kCases[] = {
    {"memory/round-trip", round_trip},
    {"memory/copy-bounds", copy_stops_at_the_end},
    {"memory/distinct-buffers", buffers_are_distinct},
    {"memory/copy-on-device", copy_on_device},
    {"memory/copy-with-peer", copy_with_peer},
    {"memory/exhaustion", survives_exhaustion},
    {"memory/repeated", freed_memory_returns},
    {"memory/concurrent", copies_from_many_threads},
};

}  // namespace

std::vector<std::string> memory_cases() {
  std::vector<std::string> names;
  for (const MemoryCase& entry : kCases) names.emplace_back(entry.name);
  return names;
}

void run_memory_case(const Subject& subject, const std::string& name) {
  for (const MemoryCase& entry : kCases) {
    if (name == entry.name) entry.run(subject);
  }
}

}  // namespace backplane::conformance
