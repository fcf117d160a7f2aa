// The device view, as an application sees it.
#include <backplane/backplane.hpp>

#include "core/loader/scene.hpp"

using namespace backplane;
using namespace scene;

namespace {

Runtime with_probes(int count, Options options = {}, Strings* calls = nullptr) {
  options.emplace_back("plugin", PROBE);
  options.emplace_back("probe.devices", std::to_string(count));
  return Runtime(options, [calls](bp_log_level level, const char* message) {
    if (calls != nullptr) keep_calls(calls, level, message);
  });
}

Strings ids(const Runtime& runtime) {
  Strings list;
  for (const Device& device : runtime.devices("probe")) list.emplace_back(device.info().id);
  return list;
}

Strings ids_under(const Settings& environment, int count, const Options& options = {}) {
  const Variables variables(environment);
  return ids(with_probes(count, options));
}

Settings torchrun(int rank, int ranks) {
  return {{"LOCAL_RANK", std::to_string(rank)}, {"LOCAL_WORLD_SIZE", std::to_string(ranks)}};
}

}  // namespace

TEST_CASE("visible narrows and reorders by number or id, and count and memory follow it") {
  const Runtime runtime = with_probes(4, {{"probe.visible", "2,probe-0"}});
  CHECK(ids(runtime) == Strings{"probe-2", "probe-0"});
  CHECK(runtime.device("probe").info().memory_total == 3 << 20);
  CHECK(runtime.device("probe:1").memory().free == 1 << 20);
  CHECK_THROWS_WITH(runtime.device("probe:2"), ContainsSubstring("sees 2 devices"));

  CHECK(ids(with_probes(4, {{"probe.visible", ""}})).empty());
  CHECK_THROWS_WITH(ids(with_probes(2, {{"probe.visible", "2"}})),
                    ContainsSubstring("names '2', but probe has 2 devices"));
  CHECK_THROWS_WITH(ids(with_probes(2, {{"probe.visible", "-1"}})), ContainsSubstring("'-1'"));
  CHECK_THROWS_WITH(ids(with_probes(2, {{"probe.visible", "1,probe-1"}})),
                    ContainsSubstring("twice"));
}

TEST_CASE("each launcher's ranks get different devices, and touch no other") {
  const Settings launchers = {{"LOCAL_RANK", "LOCAL_WORLD_SIZE"},
                              {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
                              {"MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
                              {"SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"}};
  for (const auto& [index, count] : launchers) {
    for (const std::string rank : {"0", "1", "2", "3"}) {
      const Variables variables({{index, rank}, {count, "4"}});
      Strings calls;
      const Runtime runtime = with_probes(4, {}, &calls);
      CHECK(ids(runtime) == Strings{"probe-" + rank});
      CHECK_THAT(runtime.report(), !ContainsSubstring("shared"));
      CHECK(calls == Strings{"enumerate all"});
      runtime.report(Format::json, true);
      Tensor::from<float>({1}, {1}).to(runtime.device("probe:0"));
      CHECK(calls == Strings{"enumerate all", "open probe-" + rank, "alloc probe-" + rank});
    }
  }
}

TEST_CASE("a rank indexes the view that was already narrowed") {
  CHECK(ids_under(torchrun(3, 4), 1) == Strings{"probe-0"});
  CHECK(ids_under(torchrun(1, 2), 8, {{"probe.visible", "4,6"}}) == Strings{"probe-6"});
  CHECK(ids_under(torchrun(1, 2), 2, {{"per_rank", "off"}}).size() == 2);
  CHECK(ids_under(torchrun(0, 1), 2).size() == 2);
  CHECK(ids_under(torchrun(5, 2), 2).size() == 2);
}

TEST_CASE("a device that ranks share is reported") {
  const auto report = [](int rank, int ranks, int devices) {
    const Variables variables(torchrun(rank, ranks));
    return with_probes(devices).report();
  };
  CHECK_THAT(report(2, 3, 2), ContainsSubstring("(probe-0) is shared by 2 of the 3 local ranks"));
  CHECK_THAT(report(1, 3, 2), !ContainsSubstring("shared"));
  CHECK_THAT(report(3, 4, 1), ContainsSubstring("shared by the 4 local ranks unless"));
}

TEST_CASE("Slurm proves several ranks only by a step's tasks on this node") {
  CHECK(ids_under({{"SLURM_LOCALID", "0"}, {"SLURM_TASKS_PER_NODE", "4"}}, 4).size() == 4);
  const auto on_node = [](const char* node, const char* rank) {
    return ids_under(
        {{"SLURM_STEP_TASKS_PER_NODE", "3(x2),1"}, {"SLURM_NODEID", node}, {"SLURM_LOCALID", rank}},
        4);
  };
  CHECK(on_node("1", "2") == Strings{"probe-2"});
  CHECK(on_node("2", "0").size() == 4);

  const Variables outer({{"SLURM_LOCALID", "0"}, {"SLURM_STEP_TASKS_PER_NODE", "2"}});
  CHECK(ids_under(torchrun(3, 4), 4) == Strings{"probe-3"});
}

TEST_CASE("an application can demand an exact number of devices") {
  CHECK_THROWS_WITH(with_probes(2, {{"probe.count", "1"}}),
                    ContainsSubstring("exactly 1 device, but this process sees 2"));
  CHECK_THROWS_WITH(with_probes(0, {{"probe.count", "1"}}), ContainsSubstring("plugged in"));
  CHECK_NOTHROW(with_probes(2, {{"probe.count", "1"}, {"probe.visible", "1"}}));
  const Variables variables(torchrun(1, 2));
  CHECK_NOTHROW(with_probes(2, {{"probe.count", "1"}}));
}

TEST_CASE("the report gives free memory only when it may open devices, and survives a busy one") {
  const Runtime runtime = with_probes(2, {{"probe.fault", "busy"}, {"threads", "3"}});
  const std::string opened = runtime.report(Format::json, true);
  CHECK_THAT(opened, ContainsSubstring("\"memory_free\": 2097152"));
  CHECK_THAT(opened, ContainsSubstring("probe:0 cannot start: it is busy"));
  CHECK_THAT(opened, ContainsSubstring("\"threads\": 3"));
  CHECK_THAT(runtime.report(Format::json), !ContainsSubstring("\"memory_free\": 2097152"));
}

TEST_CASE("usage counts live tensors and their peak") {
  const Device device = with_probes(1).device("probe");
  const Tensor kept = Tensor::empty(DType::f32, {1024}, device);
  Tensor::empty(DType::i64, {1024}, device);
  const bp_memory_usage usage = device.memory();
  CHECK(usage.in_use == 4096);
  CHECK(usage.peak == 4096 + 8192);
  CHECK(usage.free == usage.total - 4096);
}
