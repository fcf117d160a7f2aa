// The commands that only describe: devices, ops and plan.
#include <cstdlib>

#include "commands.hpp"
#include "output.hpp"
#include "settings.hpp"
#include "tooling/reports.hpp"

namespace backplane::cli {
namespace {

Format format(const Arguments& arguments) {
  if (arguments.json) return Format::json;
  if (arguments.nodes) return Format::nodes;
  return arguments.dot ? Format::dot : Format::summary;
}

/// Sets an option, unless the user has.
void add_default(Options& options, const std::string& key, const char* value) {
  const char* inherited = std::getenv("BACKPLANE_OPTIONS");
  for (const std::string& setting : bp::split(inherited == nullptr ? "" : inherited, ';')) {
    if (setting.starts_with(key + "=")) return;
  }
  // Of two values, the later wins.
  options.emplace(options.begin(), key, value);
}

}  // namespace

Status devices(const Arguments& arguments) {
  Options options = Settings(arguments).runtime;
  // This is the command for finding out which plugin is broken, so none may take it down.
  add_default(options, "isolate", "all");
  add_default(options, "isolate_timeout", "20");
  print(Runtime(options).report(format(arguments), /*open=*/true));
  return kSuccess;
}

Status ops(const Arguments& arguments) {
  const std::string& subject = arguments.subject;
  Options options = Settings(arguments).runtime;
  if (is_file_name(subject)) options.emplace_back("plugin", subject);
  const Runtime runtime(options);
  print(runtime.ops(is_file_name(subject) ? plugin_in_file(runtime, subject) : subject,
                    format(arguments)));
  return kSuccess;
}

Status plan(const Arguments& arguments) {
  const Settings settings(arguments);
  const Runtime runtime(settings.runtime);
  const Model model = Model::load(arguments.subject, settings.model);
  print(runtime.plan(model, settings.plan, arguments.target).report(format(arguments)));
  return kSuccess;
}

}  // namespace backplane::cli
