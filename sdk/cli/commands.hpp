// The commands, and the parsed command line that each takes. Failures are exceptions.
#pragma once

#include <backplane/backplane.hpp>
#include <stdexcept>
#include <string>
#include <vector>

namespace backplane::cli {

/// Exit statuses.
enum Status { kSuccess = 0, kFailure = 1, kWrongUsage = 2 };

/// A command line that makes no sense, whatever the files hold.
class UsageError : public std::runtime_error {
 public:
  using runtime_error::runtime_error;
};

struct Arguments {
  std::string program;  ///< How this program was called.
  std::string subject;  ///< The one positional argument: a model, device, plugin or name.

  std::string device;
  bool strict = false;
  std::string precision;
  int threads = 0;
  std::vector<std::string> plugins;
  std::vector<std::string> settings;
  std::string cache;  ///< It is among `settings` too.

  bool json = false;
  bool nodes = false;
  bool dot = false;
  std::string target;

  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  std::string output_dir;
  std::string report;
  std::string trace;
  bool profile = false;
  int warmup = 3;
  int runs = 20;
  double tolerance = -1;  ///< Negative: by dtype.

  std::string kind = "kernels";

  std::string filter;
  std::string junit;
  double timeout = 120;  ///< In seconds.
};

Status devices(const Arguments& arguments);
Status ops(const Arguments& arguments);
Status info(const Arguments& arguments);
Status plan(const Arguments& arguments);
Status compile(const Arguments& arguments);
Status run(const Arguments& arguments);
Status bench(const Arguments& arguments);
Status compare(const Arguments& arguments);
Status check(const Arguments& arguments);
Status create_project(const Arguments& arguments);

}  // namespace backplane::cli
