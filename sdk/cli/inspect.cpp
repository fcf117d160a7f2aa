// The commands that only describe: devices, ops and plan.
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

}  // namespace

Status devices(const Arguments& arguments) {
  print(Runtime(Settings(arguments).runtime).report(format(arguments), /*open=*/true));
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
