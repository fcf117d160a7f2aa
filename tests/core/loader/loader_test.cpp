// Finding and validating plugins, the options of a runtime, and choosing among devices.
#include "core/loader/scene.hpp"
#include "device/runtime.hpp"
#include "device/view.hpp"

using namespace bp;
using namespace scene;

namespace {

Options probe(const std::string& fault, const std::string& devices = "1") {
  return {{"plugin", PROBE ":" REFERENCE}, {"probe.fault", fault}, {"probe.devices", devices}};
}

Strings names(const DeviceChoice& choice) {
  Strings list;
  for (const DevicePtr& device : choice.devices) list.push_back(device->name());
  return list;
}

}  // namespace

TEST_CASE("each way of being unusable has its own state, and other plugins still work") {
  const Folder folder;
  folder.write("text.so", "<html>Not Found</html>");
  folder.write("empty.so", "");
  folder.copy(PLAIN, "libplain.so");
  folder.copy(STRANDED, "stranded.so");
  std::filesystem::resize_file(folder.copy(PROBE, "cut.so"), 5000);
  std::filesystem::create_directory(folder.path + "/folder.so");
  folder.copy(PROBE, "probe.so");
  const Variables variables(Settings{{"BACKPLANE_PLUGIN_PATH", folder.path}});

  Runtime runtime;
  for (const char* plugin : {"text", "empty", "plain", "cut", "folder"}) {
    CHECK(runtime.plugin(plugin).contents().state == PluginState::not_a_plugin);
  }
  CHECK_THROWS_WITH(runtime.device("plain"), ContainsSubstring("not export bp_plugin_create"));
  CHECK_THROWS_WITH(runtime.device("cut"), ContainsSubstring("cut short"));
  CHECK_THROWS_WITH(runtime.device("stranded"),
                    ContainsSubstring("stranded (missing library): it needs libvendor.so") &&
                        ContainsSubstring(folder.path + "/libs"));
  CHECK(runtime.device("probe")->handle() != nullptr);

  const std::vector<std::pair<std::string, std::string>> faults = {
      {"abi 2", "(wrong ABI): it was built for plugin ABI 2.3, and this library has ABI 1."},
      {"no driver", "(no driver): install the driver"},
      {"refuses", "(failed): no licence"},
      {"null id", "(invalid): devices[0].id is NULL"}};
  for (const auto& [fault, message] : faults) {
    CHECK_THROWS_WITH(Runtime(Options{{"probe.fault", fault}}).device("probe"),
                      ContainsSubstring(message));
  }
  CHECK_THROWS_WITH(Runtime(Options{{"probe.devices", "0"}}).device("probe"),
                    ContainsSubstring("(no devices): nothing is plugged in"));
}

TEST_CASE("a broken table is refused at load, by the name of its slot") {
  const Settings faults = {{"null plugin", "the result of bp_plugin_create is NULL"},
                           {"null name", "bp_plugin.name is NULL"},
                           {"bad name", "'Pro be' must be lower-case"},
                           {"null ops", "bp_plugin.ops is NULL"},
                           {"null row", "bp_plugin.ops[0] is NULL"},
                           {"unsized row", "bp_plugin.ops[0].size is 0"},
                           {"null dtypes", "op 'Sign': dtypes is NULL"},
                           {"null kernel", "op 'Sign': kernel is NULL"},
                           {"null run", "op 'Sign': kernel.run is NULL"},
                           {"null open", "bp_devices.open is NULL"},
                           {"null copy", "bp_memory.copy is NULL"},
                           {"null free_pinned", "bp_memory.free_pinned is NULL"},
                           {"empty queues", "bp_queues.create is NULL"},
                           {"null push", "bp_ranges.push is NULL"}};
  for (const auto& [fault, message] : faults) {
    Strings calls;
    CHECK_THROWS_WITH(Runtime(probe(fault), keep_calls, &calls), ContainsSubstring(message));
    CHECK(calls == (fault == "null plugin" ? Strings{} : Strings{"destroy instance"}));
  }
}

TEST_CASE("longer structs load, and the fields that shorter ones lack are zero") {
  CHECK_FALSE(Runtime(probe("newer")).device("probe")->target().host_memory());

  const Target older = Runtime(probe("older")).device("probe")->target();
  CHECK(older.host_memory());
  CHECK(older.info.priority == 1);
  const bp_kernel& kernel = *older.declarations->ops.at("Sign").at(0).kernel;
  CHECK(kernel.run != nullptr);
  CHECK(kernel.check == nullptr);
}

TEST_CASE("a custom op is declared under its domain") {
  CHECK(
      Runtime(probe("custom op")).target("probe")->declarations->ops.contains("com.example::Sign"));
}

TEST_CASE("a named file must load, and replaces a found plugin of its name") {
  CHECK_THROWS_WITH(Runtime(Options{{"plugin", "missing.so"}}),
                    ContainsSubstring("'missing.so'") && ContainsSubstring("No such file"));
  CHECK_THROWS_WITH(Runtime(Options{{"plugin", PLAIN}}), ContainsSubstring("not a plugin"));

  const Folder folder;
  folder.copy(PROBE, "other.so");
  const Variables variables(Settings{{"BACKPLANE_PLUGIN_PATH", folder.path + ":" + folder.path}});
  Runtime runtime(Options{{"plugin", PROBE}});
  REQUIRE(runtime.plugins().size() == 2);
  CHECK(std::filesystem::equivalent(runtime.plugin("probe").file().path, PROBE));
  CHECK(runtime.plugins()[1]->contents().state == PluginState::shadowed);
}

TEST_CASE("the working directory is never searched") {
  const Folder folder;
  folder.copy(PROBE, "probe.so");
  const auto before = std::filesystem::current_path();
  std::filesystem::current_path(folder.path);
  const Variables variables(Settings{{"BACKPLANE_PLUGIN_PATH", "::"}});
  CHECK(Runtime().plugins().empty());
  std::filesystem::current_path(before);
}

TEST_CASE("a driver is asked only when its devices are wanted, and only once") {
  Strings calls;
  {
    Runtime runtime(probe(""), keep_calls, &calls);
    runtime.choose("reference", true);
    runtime.trim();
    CHECK(calls.empty());
    runtime.choose("auto", false);
    CHECK(calls == Strings{"enumerate all"});
    runtime.choose("probe", true);
    runtime.choose("probe:0,reference", true);
  }
  CHECK(calls == Strings{"enumerate all", "open probe-0", "close probe-0", "destroy instance"});
}

TEST_CASE("one named device that cannot start is an error, and a list passes over it") {
  Runtime runtime(probe("busy", "2"));
  CHECK_THROWS_WITH(runtime.choose("probe", true), "probe:0 cannot start: it is busy");
  CHECK_THROWS_WITH(runtime.choose("probe:2", true), ContainsSubstring("sees 2 devices"));
  CHECK_THROWS_WITH(runtime.choose("porbe", true), ContainsSubstring("found probe, reference"));
  CHECK_THROWS_WITH(runtime.choose("probe:x,reference", true), ContainsSubstring("PLUGIN:NUMBER"));

  for (const char* list : {"probe:0,probe:1,probe:1", "auto"}) {
    const DeviceChoice choice = runtime.choose(list, true);
    CHECK(names(choice) == Strings{"probe:1", "reference:0"});
    CHECK(choice.named == 1);
    CHECK_THAT(choice.notes.at(0), ContainsSubstring("it is busy"));
  }
}

TEST_CASE("auto says why it fell back, and that cpu is absent") {
  Runtime runtime(probe("no driver"));
  const DeviceChoice choice = runtime.choose("auto", true);
  CHECK(names(choice) == Strings{"reference:0"});
  CHECK_THAT(choice.notes.front(), ContainsSubstring("install the driver"));
  CHECK_THAT(choice.notes.back(), ContainsSubstring("without cpu"));
  CHECK_THROWS_WITH(Runtime().choose("auto", true), ContainsSubstring("no device to run on"));
}

TEST_CASE("an unknown option names the nearest key, and a bad value says what fits") {
  const std::vector<Strings> cases = {{"thraeds", "2", "the nearest is 'threads'"},
                                      {"probe.device", "2", "the nearest is 'probe.devices'"},
                                      {"prob.visible", "0", "the nearest is 'probe.visible'"},
                                      {"threads", "-1", "a whole number from 0 to 1024"},
                                      {"threads", "99999999999999999999", "a whole number"},
                                      {"precision", "f8", "one of exact, bf16, f16, tf32"},
                                      {"strict", "maybe", "on or off"},
                                      {"per_rank", "on", "one of auto, off"},
                                      {"log", "loud", "one of debug, info"},
                                      {"pin.node", "", "a device's name"}};
  for (const Strings& row : cases) {
    CHECK_THROWS_WITH(Runtime(Options{{"plugin", PROBE}, {row[0], row[1]}}),
                      ContainsSubstring(row[2]));
  }
  CHECK_THROWS_WITH(check_plan_options({{"log", "off"}}), ContainsSubstring("when the runtime"));
  CHECK_NOTHROW(check_plan_options({{"pin./a/b.c", "cpu"}, {"strict", "1"}}));
}

TEST_CASE("a value that a found plugin refuses is an error, not a missing plugin") {
  const Folder folder;
  folder.copy(PROBE, "probe.so");
  const Variables variables(Settings{{"BACKPLANE_PLUGIN_PATH", folder.path}});
  CHECK_THROWS_WITH(Runtime(Options{{"probe.fault", "bad value"}}),
                    "probe refuses an option: no such fault");
}

TEST_CASE("the application's options override the environment's") {
  const Variables variables(Settings{{"BACKPLANE_OPTIONS", "threads=3; strict=on;"}});
  CHECK(Runtime(Options{{"threads", "5"}}).options() ==
        Options{{"strict", "on"}, {"threads", "5"}});
  const Variables malformed(Settings{{"BACKPLANE_OPTIONS", "threads"}});
  CHECK_THROWS_WITH(Runtime(), ContainsSubstring("not KEY=VALUE"));
}

TEST_CASE("the log keeps to its level, says some things once, and can be closed") {
  Strings lines;
  Runtime runtime(Options{{"log", "warning"}}, keep_calls, &lines);
  runtime.log(BP_LOG_INFO, "probe: quiet");
  runtime.log(BP_LOG_WARNING, "probe: {} stays text");
  runtime.log_once(BP_LOG_ERROR, "key", "probe: first");
  runtime.log_once(BP_LOG_ERROR, "key", "probe: second");
  runtime.close_log();
  runtime.log(BP_LOG_ERROR, "probe: late");
  CHECK(lines == Strings{"{} stays text", "first"});
}
