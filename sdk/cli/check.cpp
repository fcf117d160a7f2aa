// `backplane check`
#include <fnmatch.h>

#include "check_report.hpp"
#include "commands.hpp"
#include "output.hpp"
#include "progress.hpp"
#include "settings.hpp"

namespace backplane::cli {
namespace {

using conformance::Case;
using conformance::Result;
using conformance::Verdict;

/// The command that was typed, with only the flags that bear on a case's result.
std::string repeat_command(const Arguments& arguments) {
  std::string command = shell_word(arguments.program) + " check " + shell_word(arguments.subject);
  if (!arguments.device.empty()) command += " --device " + shell_word(arguments.device);
  if (arguments.threads > 0) command += " --threads " + std::to_string(arguments.threads);
  for (const std::string& file : arguments.plugins) command += " --plugin " + shell_word(file);
  for (const std::string& setting : arguments.settings) command += " --set " + shell_word(setting);
  if (arguments.timeout != Arguments().timeout)
    command += " --timeout " + number_text(arguments.timeout);
  return command;
}

conformance::Request make_request(Arguments arguments) {
  conformance::Request request;
  const std::string& subject = arguments.subject;
  const bool file = is_file_name(subject);
  (file ? request.file : request.plugin) = subject;
  if (file) arguments.plugins.push_back(subject);
  request.device = arguments.device;
  request.timeout = arguments.timeout;
  request.options = Settings(arguments).runtime;
  return request;
}

conformance::Examined examine(const conformance::Request& request, const Arguments& arguments) {
  try {
    return conformance::examine(request);
  } catch (const conformance::ChildLost& lost) {
    throw std::runtime_error(
        concat("a plugin ", lost.what(), "\n  repeat: ", repeat_command(arguments)));
  }
}

/// A pattern matches a whole name, or the part of one before a '/', in either case.
std::vector<Case> filtered(std::vector<Case> cases, const std::string& pattern) {
  if (pattern.empty()) {
    std::erase_if(cases, [](const Case& test) { return test.on_request; });
    return cases;
  }
  std::erase_if(cases, [&](const Case& test) {
    return fnmatch(pattern.c_str(), test.name.c_str(), FNM_LEADING_DIR | FNM_CASEFOLD) != 0;
  });
  if (cases.empty()) {
    throw std::runtime_error("no case matches " + quote(pattern) +
                             "; names are like Conv/f32/dilations");
  }
  return cases;
}

}  // namespace

Status check(const Arguments& arguments) {
  const conformance::Request request = make_request(arguments);
  const conformance::Examined found = examine(request, arguments);
  const Declarations& declarations = found.declarations;
  const std::string& device = declarations.device;
  const std::vector<Case> cases =
      filtered(conformance::catalogue(declarations, found.quantized), arguments.filter);
  if (!arguments.junit.empty()) bp::require_writable(arguments.junit);  // Now, not after the cases.

  CheckReport report(device, repeat_command(arguments));
  size_t failed = 0;
  conformance::run_cases(request, device, cases, [&](const Result& result) {
    report.add(result);
    if (result.verdict == Verdict::failed) {
      ++failed;
      show_progress("");
      if (!arguments.json) print(report.failure(result) + "\n");
    }
    const size_t done = report.size();
    show_progress(done == cases.size() ? ""
                                       : concat(done, "/", cases.size(), ", ", failed,
                                                " failed: ", printable(cases[done].name)));
  });
  if (!arguments.junit.empty()) write_file(arguments.junit, report.junit());
  print(arguments.json ? report.json() : report.summary());

  if (failed > 0) return kFailure;
  if (arguments.filter.empty() && !report.passed_an_op()) {
    throw std::runtime_error(declarations.ops.empty() && found.quantized.empty()
                                 ? device +
                                       " declares no op at a dtype that both the op and the device "
                                       "have, so nothing was checked"
                                 : "no op of " + device + " could be checked");
  }
  return kSuccess;
}

}  // namespace backplane::cli
