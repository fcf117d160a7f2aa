#include "machine.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace host_cuda {
namespace {

constexpr size_t kAddressSpace = size_t{64} << 30;
constexpr size_t kPage = size_t{2} << 20;  // Huge pages make changing the protection quick.
constexpr size_t kAlignment = 256;
constexpr unsigned char kPoison = 0xff;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

std::vector<std::string> split(const std::string& list) {
  std::vector<std::string> items;
  for (size_t begin = 0; begin < list.size();) {
    const size_t end = std::min(list.find(',', begin), list.size());
    items.push_back(list.substr(begin, end - begin));
    begin = end + 1;
  }
  return items;
}

/// Every byte of a device's UUID is 0xa0 plus its number.
std::string uuid_text(const CUctx_st& device) {
  std::string text = device.kind == "mig" ? "MIG" : "GPU";
  for (const int bytes : {4, 2, 2, 2, 6}) {
    text += '-';
    for (int i = 0; i < bytes; ++i) text += {'a', "0123456789abcdef"[device.number % 16]};
  }
  return text;
}

/// An entry of CUDA_VISIBLE_DEVICES is an index, or enough of a UUID to be unique.
CUctx_st* named(std::deque<CUctx_st>& devices, const std::string& entry) {
  CUctx_st* found = nullptr;
  for (CUctx_st& device : devices) {
    if (entry != std::to_string(device.number) && !uuid_text(device).starts_with(entry)) continue;
    if (found != nullptr || entry.empty()) return nullptr;
    found = &device;
  }
  return found;
}

}  // namespace

void violation(const std::string& rule) {
  std::fprintf(stderr, "host CUDA: %s\n", rule.c_str());
  std::abort();
}

std::string setting(const char* name, const char* absent) {
  const char* value = std::getenv(name);
  return value == nullptr ? absent : value;
}

void log(const std::string& line) {
  const char* path = std::getenv("HOST_CUDA_LOG");
  if (FILE* file = path == nullptr ? nullptr : std::fopen(path, "a")) {
    std::fprintf(file, "%s\n", line.c_str());
    std::fclose(file);
  }
}

std::vector<CUctx_st*>& context_stack() {
  thread_local std::vector<CUctx_st*> stack;
  return stack;
}

CUctx_st* current_context() { return context_stack().empty() ? nullptr : context_stack().back(); }

struct Machine::State {
  std::mutex mutex;
  pid_t starter = 0;
  size_t capacity = 0;
  std::deque<CUctx_st> devices;
  std::vector<CUctx_st*> visible;
  std::map<char*, size_t> pinned;
  std::vector<CUstream_st*> streams;
};

Machine::State& Machine::shared_state() {
  static auto* state = new State;  // Outlives whatever is released at exit.
  return *state;
}

Machine::Machine() : state_(shared_state()), lock_(state_.mutex) {}

void Machine::start() {
  if (state_.starter != 0) return;
  state_.starter = getpid();
  state_.capacity = std::stoull(setting("HOST_CUDA_MEMORY", "8589934592"));
  std::string all;
  for (const std::string& kind : split(setting("HOST_CUDA_DEVICES", "gpu,gpu"))) {
    CUctx_st& device = state_.devices.emplace_back();
    device.number = static_cast<int>(state_.devices.size()) - 1;
    device.kind = kind;
    all += std::to_string(device.number) + ",";
  }
  // The list ends at its first invalid entry.
  for (const std::string& entry : split(setting("CUDA_VISIBLE_DEVICES", all.c_str()))) {
    CUctx_st* device = named(state_.devices, entry);
    if (device == nullptr) break;
    state_.visible.push_back(device);
  }
}

bool Machine::started() const { return state_.starter == getpid(); }
const std::vector<CUctx_st*>& Machine::visible() const { return state_.visible; }
size_t Machine::capacity() const { return state_.capacity; }
std::map<char*, size_t>& Machine::pinned() { return state_.pinned; }
std::vector<CUstream_st*>& Machine::streams() { return state_.streams; }

CUuuid Machine::uuid(const CUctx_st& device) const {
  CUuuid uuid;
  std::memset(uuid.bytes, 0xa0 + (device.number % 16), sizeof uuid.bytes);
  return uuid;
}

void Machine::expose(const CUctx_st& device, bool exposed) {
  if (device.reached == 0) return;
  mprotect(device.memory, round_up(device.reached, kPage),
           exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

// Addresses are never reused, so that a stale one belongs to nothing.
void* Machine::allocate(CUctx_st& device, size_t bytes) {
  if (device.memory == nullptr) {
    void* mapped = mmap(nullptr, kAddressSpace + kPage, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return nullptr;
    madvise(mapped, kAddressSpace + kPage, MADV_HUGEPAGE);
    const auto address = reinterpret_cast<uintptr_t>(mapped);
    device.memory = static_cast<char*>(mapped) + (round_up(address, kPage) - address);
  }
  const size_t guarded = round_up(bytes, kAlignment) + kAlignment;
  if (bytes > capacity() - device.in_use || guarded > kAddressSpace - device.reached)
    return nullptr;
  char* buffer = device.memory + device.reached;
  device.reached += guarded;
  device.in_use += bytes;
  device.allocations[buffer] = bytes;
  expose(device, true);
  std::memset(buffer, kPoison, guarded);
  expose(device, false);
  return buffer;
}

bool Machine::free(CUctx_st& device, void* buffer) {
  const auto found = device.allocations.find(static_cast<char*>(buffer));
  if (found == device.allocations.end()) return false;
  finish_device(&device);
  const auto [start, bytes] = *found;
  expose(device, true);
  if (std::count(start + bytes, start + bytes + kAlignment, static_cast<char>(kPoison)) !=
      kAlignment) {
    violation("something wrote past the end of an allocation");
  }
  const size_t first_page = round_up(start - device.memory, kPage);
  const size_t last_page = (start + bytes - device.memory) / kPage * kPage;
  if (first_page < last_page) {
    madvise(device.memory + first_page, last_page - first_page, MADV_DONTNEED);
  }
  expose(device, false);
  device.in_use -= bytes;
  device.allocations.erase(found);
  return true;
}

Machine::Place Machine::find(const void* address) const {
  char* byte = const_cast<char*>(static_cast<const char*>(address));
  for (CUctx_st& device : state_.devices) {
    auto next = device.allocations.upper_bound(byte);
    if (next == device.allocations.begin()) continue;
    const auto [start, size] = *--next;
    if (byte < start + size) return {&device, start, size};
  }
  return {};
}

bool Machine::holds(const CUctx_st* device, const void* address, size_t bytes) const {
  const Place place = find(address);
  return place.device != nullptr && place.device == device &&
         bytes <= place.size - static_cast<size_t>(static_cast<const char*>(address) - place.start);
}

bool Machine::is_pinned(const void* address) {
  char* byte = const_cast<char*>(static_cast<const char*>(address));
  auto next = state_.pinned.upper_bound(byte);
  if (next == state_.pinned.begin()) return false;
  --next;
  return byte < next->first + next->second;
}

CUstream Machine::create_stream(CUctx_st& device) {
  auto* stream = new CUstream_st{std::make_shared<Queue>(), nullptr};
  stream->queue->context = &device;
  return state_.streams.emplace_back(stream);
}

void Machine::resolve(CUstream& stream) {
  const bool legacy = stream == nullptr || stream == CU_STREAM_LEGACY;
  if (current_context() == nullptr || (!legacy && stream != CU_STREAM_PER_THREAD)) return;
  CUctx_st& device = *current_context();
  CUstream& known = device.default_streams[legacy ? std::thread::id() : std::this_thread::get_id()];
  if (known == nullptr) known = create_stream(device);
  known->is_default = true;
  known->blocking = !legacy;
  stream = known;
}

bool Machine::is_current(CUstream& stream) {
  resolve(stream);
  return std::count(state_.streams.begin(), state_.streams.end(), stream) == 1 &&
         stream->queue->context == current_context();
}

void Machine::enqueue(CUstream_st& stream, Work work) {
  if (stream.capture) {
    stream.capture->work.push_back(std::move(work));
    return;
  }
  // The legacy stream and the blocking ones wait for each other.
  const auto is_legacy = [](const CUstream_st& s) { return s.is_default && !s.blocking; };
  for (const CUstream_st* other : shared_state().streams) {
    if (other->queue->context != stream.queue->context) continue;
    if ((is_legacy(stream) && other->blocking) || (stream.blocking && is_legacy(*other))) {
      stream.queue->pending.push_back({nullptr, other->queue, other->queue->queued()});
    }
  }
  stream.queue->pending.push_back({std::move(work), nullptr, 0});
}

void Machine::run_until(Queue& queue, size_t position) {
  while (queue.done < position) {
    if (const Queue::Entry& next = queue.pending.front(); next.awaited) {
      if (next.awaited.get() != &queue) run_until(*next.awaited, next.position);
      queue.pending.pop_front();
      ++queue.done;
      continue;
    }
    expose(*queue.context, true);
    for (; queue.done < position && !queue.pending.front().awaited; ++queue.done) {
      queue.pending.front().work();
      queue.pending.pop_front();
    }
    expose(*queue.context, false);
  }
}

void Machine::finish_device(const CUctx_st* device) {
  for (CUstream_st* stream : state_.streams) {
    if (stream->queue->context == device) run_until(*stream->queue, stream->queue->queued());
  }
}

bool Machine::spoils_captures_on(const CUctx_st& device, bool blocking_only) {
  bool spoiled = false;
  for (CUstream_st* stream : state_.streams) {
    if (!stream->capture || stream->queue->context != &device) continue;
    if (blocking_only && !stream->blocking) continue;
    spoiled = stream->capture->spoiled = true;
    log("spoiled a capture");
  }
  return spoiled;
}

bool Machine::spoils_capture() {
  bool spoiled = false;
  for (CUstream_st* stream : state_.streams) {
    if (stream->capture && stream->capture->thread == std::this_thread::get_id()) {
      spoiled = stream->capture->spoiled = true;
      log("spoiled a capture");
    }
  }
  return spoiled;
}

}  // namespace host_cuda
