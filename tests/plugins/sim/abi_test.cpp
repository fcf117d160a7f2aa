// sim called through the bare ABI, by a host that breaks the rules on purpose.
#include <backplane/plugin.h>
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>
#include <thread>
#include <vector>

namespace {

using Catch::Matchers::ContainsSubstring;
using Words = std::array<int32_t, 4>;

/// The last failure or log message of this thread.
thread_local std::string said;

const char* option(const bp_host* /*host*/, const char* key) {
  const std::string name = key;
  if (name == "sim.devices") return "2";
  if (name == "sim.memory") return "1024";
  if (name == "sim.ops") return "Gather";
  return name == "sim.dtypes" ? "i32" : nullptr;
}

/// Two devices of 1024 bytes that have Gather for i32, with a queue each.
class Sim {
 public:
  Sim() {
    host_.size = sizeof host_;
    host_.option = option;
    host_.log = [](const bp_host*, bp_log_level, const char* message) { said = message; };
    host_.fail = [](const bp_host*, bp_status status, const char* message) {
      said = message;
      return status;
    };
    void* library = dlopen(SIM_PLUGIN, RTLD_NOW);
    REQUIRE(library != nullptr);
    const auto create =
        reinterpret_cast<decltype(&bp_plugin_create)>(dlsym(library, "bp_plugin_create"));
    REQUIRE(create(&host_, &plugin) == BP_OK);
    const bp_device_info* const* infos = nullptr;
    size_t count = 0;
    REQUIRE(plugin->devices->enumerate(plugin->instance, &infos, &count) == BP_OK);
    for (size_t i = 0; i < count; ++i) {
      REQUIRE(plugin->devices->open(plugin->instance, infos[i], &devices.at(i)) == BP_OK);
      REQUIRE(plugin->queues->create(devices[i], nullptr, &queues[i]) == BP_OK);
    }
  }
  ~Sim() {
    for (void* device : devices) plugin->devices->close(device);
    plugin->destroy(plugin->instance);
  }

  bp_address alloc(int device) const {
    bp_address address{sizeof address, devices[device], nullptr, 0};
    plugin->memory->alloc(devices[device], sizeof(Words), &address.buffer);
    return address;
  }
  static bp_address at(Words& words) { return {sizeof(bp_address), nullptr, words.data(), 0}; }
  bp_status copy(int device, const bp_address& to, const bp_address& from) const {
    return plugin->memory->copy(devices[device], queues[device], &to, &from, sizeof(Words));
  }
  void* record(int device) const {
    void* event = nullptr;
    plugin->queues->record(devices[device], queues[device], &event);
    return event;
  }
  bp_status wait(int device, void* event) const {
    return plugin->queues->wait(devices[device], nullptr, event);
  }
  bp_status finish(int device) const { return wait(device, record(device)); }

  /// Prepares and queues a node on device 0. All that describes it is gone when this returns.
  bp_status launch(const char* op, bp_dtype dtype, const std::array<bp_address, 3>& tensors) const {
    const std::vector<int64_t> shape{4};
    const std::vector<int32_t> ids{0, 1, 2};
    std::vector<bp_value> values;
    for (const bp_address& tensor : tensors) {
      const uint32_t flags = tensor.device == nullptr ? BP_VALUE_HOST : 0;
      values.push_back(
          {sizeof(bp_value), dtype, flags, 1, shape.data(), nullptr, tensor.buffer, 0, 0});
    }
    const std::vector<const bp_value*> listed{values.data(), &values[1], &values[2]};
    const bp_node node{sizeof node, "", "", op, 0, 2, ids.data(), 1, &ids[2], 0, nullptr};
    const bp_node* nodes = &node;
    const bp_graph graph{sizeof graph, 1, &nodes, listed.size(), listed.data()};
    const bp_kernel& kernel = *plugin->ops[0]->kernel;
    bp_call call{};
    call.size = sizeof call;
    call.graph = &graph;
    call.instance = plugin->instance;
    call.device = devices[0];
    call.queue = queues[0];
    size_t scratch = 0;
    if (const bp_status status = kernel.prepare(&call, &call.prepared)) return status;
    kernel.specialize(&call, &call.specialized, &scratch);
    const bp_status status = kernel.run(&call);
    kernel.release(call.device, call.specialized);
    kernel.release(call.device, call.prepared);
    return status;
  }

  const bp_plugin* plugin = nullptr;
  std::array<void*, 2> devices{};
  std::array<void*, 2> queues{};

 private:
  bp_host host_{};
};

constexpr Words kPoison{-1, -1, -1, -1};

}  // namespace

TEST_CASE_METHOD(Sim, "work is done only once an event after it is waited for") {
  Words given{1, 2, 3, 4};
  Words read{};
  const bp_address buffer = alloc(0);
  copy(0, buffer, at(given));
  void* before = record(0);
  copy(0, at(read), buffer);
  void* after = record(0);
  CHECK(wait(0, before) == BP_OK);
  CHECK(read == Words{});
  CHECK(wait(0, after) == BP_OK);
  CHECK(read == given);
}

TEST_CASE_METHOD(Sim, "a copy between devices reads poison unless it waits for its source") {
  Words given{1, 2, 3, 4};
  Words read{};
  const bp_address first = alloc(0);
  const bp_address second = alloc(1);
  copy(0, first, at(given));
  Words expected = kPoison;
  SECTION("without a wait") {}
  SECTION("with a wait") {
    void* event = record(0);
    plugin->queues->wait(devices[1], queues[1], event);
    plugin->queues->release(devices[0], event);
    expected = given;
  }
  copy(1, second, first);
  copy(1, at(read), second);
  CHECK(finish(1) == BP_OK);
  CHECK(read == expected);
}

TEST_CASE_METHOD(Sim, "a device holds no more than its capacity") {
  void* most = nullptr;
  void* more = nullptr;
  uint64_t free = 0;
  REQUIRE(plugin->memory->alloc(devices[0], 1000, &most) == BP_OK);
  plugin->memory->available(devices[0], &free);
  CHECK(free == 24);
  CHECK(plugin->memory->alloc(devices[0], 25, &more) == BP_OUT_OF_MEMORY);
  CHECK(plugin->memory->alloc(devices[1], 25, &more) == BP_OK);
  plugin->memory->free(devices[0], most);
  CHECK(plugin->memory->alloc(devices[0], 1024, &more) == BP_OK);
}

TEST_CASE_METHOD(Sim, "each misuse of a buffer or a queue is named") {
  Words words{};
  bp_address buffer = alloc(0);
  const char* expected = nullptr;
  SECTION("another device's buffer") {
    CHECK(launch("Gather", BP_I32, {alloc(1), buffer, alloc(0)}) == BP_FAILED);
    expected = "sim-0 was given a buffer of sim-1";
  }
  SECTION("a host pointer") {
    buffer.buffer = words.data();
    CHECK(copy(0, buffer, at(words)) == BP_FAILED);
    expected = "not one of its buffers";
  }
  SECTION("past the end") {
    buffer.offset = 1;
    CHECK(copy(0, buffer, at(words)) == BP_FAILED);
    expected = "past the end of a buffer of 16";
  }
  SECTION("freed while queued work uses it") {
    copy(0, buffer, at(words));
    plugin->memory->free(devices[0], buffer.buffer);
    CHECK(finish(0) == BP_FAILED);
    expected = "a buffer that has been freed";
  }
  SECTION("an output over an input") {
    CHECK(launch("Gather", BP_I32, {buffer, alloc(0), buffer}) == BP_FAILED);
    expected = "overlaps another tensor";
  }
  SECTION("another device's queue") {
    queues[0] = queues[1];
    CHECK(copy(0, buffer, at(words)) == BP_FAILED);
    expected = "a queue that is not its own";
  }
  SECTION("a busy queue destroyed") {
    copy(0, buffer, at(words));
    plugin->queues->destroy(devices[0], queues[0]);
    expected = "destroyed with work on it";
  }
  CHECK_THAT(said, ContainsSubstring(expected));
}

TEST_CASE_METHOD(Sim, "an op or a dtype that it did not declare is a failure, not a refusal") {
  CHECK(launch("Add", BP_I32, {alloc(0), alloc(0), alloc(0)}) == BP_FAILED);
  CHECK_THAT(said, ContainsSubstring("Add, which it did not declare"));
  CHECK(launch("Gather", BP_F32, {alloc(0), alloc(0), alloc(0)}) == BP_FAILED);
  CHECK_THAT(said, ContainsSubstring("Gather with f32, which it did not declare"));
}

TEST_CASE_METHOD(Sim, "a kernel keeps its host inputs, and its error comes from wait") {
  Words table{10, 20, 30, 40};
  Words indices{3, 0, 4, 1};
  Words read{};
  const bp_address result = alloc(0);
  void* before = record(0);
  CHECK(launch("Gather", BP_I32, {at(table), at(indices), result}) == BP_OK);
  plugin->queues->wait(devices[1], queues[1], record(0));
  CHECK(finish(1) == BP_INVALID);
  CHECK_THAT(said, ContainsSubstring("Gather: index 4 is out of range"));
  CHECK(wait(0, before) == BP_OK);

  indices[2] = 2;
  CHECK(launch("Gather", BP_I32, {at(table), at(indices), result}) == BP_OK);
  indices = table = {};
  copy(0, at(read), result);
  CHECK(finish(0) == BP_OK);
  CHECK(read == Words{40, 10, 30, 20});
}

TEST_CASE_METHOD(Sim, "threads can share a queue") {
  std::atomic<int> right = 0;
  std::vector<std::thread> threads;
  for (int32_t id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      for (int32_t round = 0; round < 100; ++round) {
        Words given{id, round};
        Words read{};
        const bp_address buffer = alloc(0);
        copy(0, buffer, at(given));
        copy(0, at(read), buffer);
        if (finish(0) == BP_OK && read == given) ++right;
        plugin->memory->free(devices[0], buffer.buffer);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(right == 400);
}
