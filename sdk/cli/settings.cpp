#include "settings.hpp"

#include "output.hpp"

namespace backplane::cli {

bool is_file_name(const std::string& word) { return word.find_first_of("/.") != std::string::npos; }

Settings::Settings(const Arguments& arguments) {
  if (is_file_name(arguments.device) || arguments.target.ends_with(".so")) {
    throw UsageError("load a plugin's file with --plugin FILE, and then give its name, not " +
                     quote(is_file_name(arguments.device) ? arguments.device : arguments.target));
  }
  for (const std::string& setting : arguments.settings) {
    // A node's name may hold '=', but a device's cannot.
    const bool pin = setting.starts_with("pin.");
    const size_t equals = pin ? setting.rfind('=') : setting.find('=');
    if (equals == std::string::npos || equals == 0) {
      throw UsageError("--set takes KEY=VALUE, not " + quote(setting));
    }
    Options& options = pin ? plan : setting.starts_with("opset=") ? model : runtime;
    options.emplace_back(setting.substr(0, equals), setting.substr(equals + 1));
  }
  for (const std::string& file : arguments.plugins) runtime.emplace_back("plugin", file);
  if (!arguments.device.empty()) runtime.emplace_back("device", arguments.device);
  if (arguments.strict) runtime.emplace_back("strict", "on");
  if (!arguments.precision.empty()) runtime.emplace_back("precision", arguments.precision);
  if (arguments.threads > 0) runtime.emplace_back("threads", std::to_string(arguments.threads));
}

}  // namespace backplane::cli
