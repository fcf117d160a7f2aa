// The command line. Only this file includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <sstream>

#include "commands.hpp"
#include "output.hpp"

namespace backplane::cli {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kMostRuns = 100'000'000;
constexpr double kLargestTolerance = 1000;
constexpr double kLongestTimeout = 86'400;

/// Checks that a value has the form `form`, such as NAME=FILE.
CLI::Validator pair(const std::string& form) {
  return {[form](const std::string& value) {
            return value.find('=') == std::string::npos ? quote(value) + " is not " + form : "";
          },
          ""};
}

/// An unset shell variable leaves an empty value, which must not pass for a flag that was left out.
CLI::Validator not_empty() {
  return {[](const std::string& value) { return value.empty() ? "the value '' is empty" : ""; },
          ""};
}

/// Unlike CLI::Range, this refuses NaN and adds nothing to the help.
CLI::Validator within(double least, double most) {
  return {[=](const std::string& text) -> std::string {
            char* end = nullptr;
            const double value = std::strtod(text.c_str(), &end);
            if (!text.empty() && *end == '\0' && value >= least && value <= most) return "";
            return quote(text) + " is not from " + number_text(least) + " to " + number_text(most);
          },
          ""};
}

/// Takes only decimal digits, where CLI11 would read 010 as 8.
CLI::Validator whole(int least, int most) {
  return {[=](std::string& text) -> std::string {
            int value = 0;
            const auto [end, error] =
                std::from_chars(text.data(), text.data() + text.size(), value);
            if (error != std::errc{} || *end != '\0' || value < least || value > most) {
              return concat(quote(text), " is not a whole number from ", least, " to ", most);
            }
            text = std::to_string(value);
            return "";
          },
          ""};
}

/// Makes two words of `--flag=`, for which CLI11 would take the next word as the value.
std::vector<std::string> with_empty_values(const std::vector<std::string>& words) {
  std::vector<std::string> split;
  for (const std::string& word : words) {
    const bool empty = word.starts_with("--") && word.find('=') == word.size() - 1;
    split.push_back(word.substr(0, word.size() - (empty ? 1 : 0)));
    if (empty) split.emplace_back();
  }
  return split;
}

class CommandLine {
 public:
  CommandLine() {
    app_.name("backplane");
    app_.description("Runs ONNX models on whichever accelerators are present.");
    app_.set_version_flag("--version", std::string("backplane ") + bp_version());
    app_.footer(
        "'backplane COMMAND --help' gives a command's flags, with examples.\n"
        "The exit status is 0 on success, 1 on failure and 2 on wrong usage.");
    app_.require_subcommand(0, 1);
    app_.get_formatter()->enable_footer_formatting(false);
    app_.get_formatter()->label("SUBCOMMAND", "COMMAND");
    add_devices();
    add_ops();
    add_info();
    add_plan();
    add_compile();
    add_run();
    add_bench();
    add_compare();
    add_check();
    add_new();
  }

  Status execute(int argc, char** argv) {
    arguments_.program = argv[0];
    std::vector<std::string> words(argv + 1, argv + argc);
    if (!words.empty() && words[0] == "help") {
      words.erase(words.begin());
      words.emplace_back("--help");
    }
    if (!words.empty() && !words[0].starts_with('-')) require_command(words[0]);
    words = with_empty_values(words);
    try {
      app_.parse(std::vector(words.rbegin(), words.rend()));  // CLI11 takes them last first.
    } catch (const CLI::Success& request) {
      std::ostringstream text;
      app_.exit(request, text);
      print(text.str());
      return kSuccess;
    } catch (const CLI::ExtrasError&) {
      throw UsageError(unexpected());
    } catch (const CLI::ParseError& error) {
      throw UsageError(error.what());
    }
    if (!arguments_.cache.empty()) arguments_.settings.push_back("cache=" + arguments_.cache);
    if (action_ != nullptr) return action_(arguments_);
    remark(app_.help());
    return kWrongUsage;
  }

  /// The command that gives the help which fits what was typed.
  std::string help_command() const {
    const auto typed = app_.get_subcommands();
    return "backplane " + (typed.empty() ? "" : typed[0]->get_name() + " ") + "--help";
  }

 private:
  using Action = Status (*)(const Arguments&);

  void require_command(const std::string& word) const {
    std::vector<std::string> names;
    for (const CLI::App* command : app_.get_subcommands({})) names.push_back(command->get_name());
    if (std::ranges::find(names, word) != names.end()) return;
    throw UsageError(quote(word) + " is not a command; they are " + join(names));
  }

  /// What is wrong with the first word that nothing took.
  std::string unexpected() const {
    if (app_.remaining_size() > 0)
      return quote(app_.remaining().front()) + " must follow a command";
    const CLI::App& command = *app_.get_subcommands().front();
    const std::string word = command.remaining().front();
    if (!word.starts_with('-'))
      return quote(word) + " is one argument too many for " + command.get_name();
    std::vector<std::string> flags;
    for (const CLI::Option* flag : command.get_options()) {
      if (!flag->get_positional()) flags.push_back(flag->get_name());
    }
    return command.get_name() + " has no flag " + quote(word) + "; it has " + join(flags);
  }

  void command(const char* name, Action action, const char* summary, const std::string& examples) {
    command_ = app_.add_subcommand(name, summary)->group("COMMANDS");
    command_->footer("EXAMPLES:\n" + examples);
    command_->callback([this, action] { action_ = action; });
  }

  void subject(const char* name, const char* help) {
    command_->add_option(name, arguments_.subject, help)
        ->required()
        ->type_name("")
        ->check(not_empty());
  }

  template <class Value>
  CLI::Option* option(const char* name, const char* form, Value& value, const char* help) {
    return command_->add_option(name, value, help)
        ->type_name(form)
        ->allow_extra_args(false)
        ->check(not_empty());
  }

  CLI::Option* json_flag() { return command_->add_flag("--json", arguments_.json, "Print JSON"); }

  void runtime_flags() {
    option("--threads", "N", arguments_.threads, "CPU threads (default: all that are allowed)")
        ->transform(whole(1, kMostThreads));
    option("--plugin", "FILE", arguments_.plugins, "Also load this plugin");
    option("--set", "KEY=VALUE", arguments_.settings, "Set an option, such as sim.devices=2")
        ->check(pair("KEY=VALUE"));
  }

  CLI::Option* cache_flag() {
    return option("--cache", "DIR", arguments_.cache, "Keep what plugins compile in this folder");
  }

  void model_flags() {
    subject("MODEL", "An ONNX file");
    option("--device", "LIST", arguments_.device,
           "Devices in order, such as cuda:1,cpu (default: auto)");
    command_->add_flag("--strict", arguments_.strict, "Fail instead of rerouting a node");
    option("--precision", "MODE", arguments_.precision, "exact (default), bf16, f16, tf32 or int8")
        ->check(CLI::IsMember({"exact", "bf16", "f16", "tf32", "int8"}).description(""));
    cache_flag();
    runtime_flags();
  }

  void input_flag() {
    option("--input", "NAME=FILE", arguments_.inputs, "An input, from a .npy or .pb file")
        ->check(pair("NAME=FILE"));
  }

  void generated_input_flags() {
    input_flag();
    option("--shape", "NAME=AxB", arguments_.shapes, "The shape of an input to generate")
        ->check(pair("NAME=AxB"));
  }

  void add_devices() {
    command("devices", devices, "List the devices, and each plugin's state",
            "  backplane devices\n  backplane devices --set sim.devices=2 --json");
    json_flag();
    runtime_flags();
  }

  void add_ops() {
    command("ops", ops, "List a device's ops and dtypes; the JSON is a target file",
            "  backplane ops cpu\n  backplane ops cuda --json > gpu.json");
    subject("DEVICE", "A device, such as cuda:1, or a plugin's name or file");
    json_flag();
    runtime_flags();
  }

  void add_info() {
    command("info", info, "Show a model's producer, version, metadata, inputs and outputs",
            "  backplane info model.onnx\n  backplane info model.onnx --json");
    subject("MODEL", "An ONNX file");
    json_flag();
    option("--set", "KEY=VALUE", arguments_.settings, "Set an option, such as opset=21")
        ->check(pair("KEY=VALUE"));
  }

  void add_plan() {
    command("plan", plan, "Show where each node would run, and why",
            "  backplane plan model.onnx --device cuda,cpu\n"
            "  backplane plan model.onnx --target gpu.json --nodes\n"
            "  backplane plan model.onnx --dot | dot -Tsvg > plan.svg");
    model_flags();
    option("--target", "PLUGIN|FILE", arguments_.target, "Plan for a device that is not here");
    CLI::Option* json = json_flag();
    CLI::Option* nodes =
        command_->add_flag("--nodes", arguments_.nodes, "Print every node")->excludes(json);
    command_->add_flag("--dot", arguments_.dot, "Print a Graphviz graph")->excludes(json, nodes);
  }

  void add_compile() {
    command("compile", compile, "Fill a cache, for every shape of a model that is known",
            "  backplane compile model.onnx --device acme --cache compiled\n"
            "  backplane compile bert.onnx --cache compiled --set dim.batch=1,8 --set dim.seq=128");
    model_flags();
    command_->get_option("--cache")->required();
    generated_input_flags();
    json_flag();
  }

  void add_run() {
    command("run", run, "Run a model once",
            "  backplane run model.onnx --input pixels=cat.npy --output-dir out\n"
            "  backplane run model.onnx --input x=x.npy --device cuda --strict --trace t.json");
    model_flags();
    input_flag();
    option("--output-dir", "DIR", arguments_.output_dir,
           "Write output_0.npy, output_1.npy... here");
    option("--report", "FILE", arguments_.report, "Write where each node ran, as JSON");
    option("--trace", "FILE", arguments_.trace, "Write timings that Perfetto opens");
  }

  void add_bench() {
    command("bench", bench, "Time a model, generating any inputs that are not given",
            "  backplane bench resnet50.onnx --threads 2\n"
            "  backplane bench bert.onnx --shape input_ids=1x128 --runs 100 --json\n"
            "  backplane bench bert.onnx --profile --trace t.json");
    model_flags();
    generated_input_flags();
    option("--warmup", "N", arguments_.warmup, "Untimed runs after the first")
        ->transform(whole(0, kMostRuns))
        ->capture_default_str();
    option("--runs", "N", arguments_.runs, "Timed runs")
        ->transform(whole(1, kMostRuns))
        ->capture_default_str();
    CLI::Option* profile = command_->add_flag("--profile", arguments_.profile,
                                              "List the kernels by time, and a sum by op");
    command_->add_flag("--nodes", arguments_.nodes, "List every kernel, not only the slowest")
        ->needs(profile);
    option("--trace", "FILE", arguments_.trace, "Write a warm run's timings, which Perfetto opens");
    json_flag();
  }

  void add_compare() {
    command("compare", compare, "Find the first node where a device departs from reference",
            "  backplane compare model.onnx --plugin build/acme.so --device acme\n"
            "  backplane compare bert.onnx --shape input_ids=1x16 --tolerance 1e-3");
    model_flags();
    generated_input_flags();
    option("--tolerance", "X", arguments_.tolerance,
           "The relative error allowed (default: by dtype)")
        ->check(within(0, kLargestTolerance));
  }

  void add_check() {
    command("check", check, "Test a plugin against reference, on everything that it declares",
            "  backplane check build/acme.so\n"
            "  backplane check cpu --filter 'Conv/f32/*' --junit results.xml\n"
            "  backplane check sim --set sim.devices=1");
    subject("PLUGIN", "A plugin's name or file, or a device such as cuda:1");
    option("--device", "DEVICE", arguments_.device, "Which of the plugin's devices (default: 0)");
    option("--filter", "PATTERN", arguments_.filter,
           "Only these cases: an op, or OP/DTYPES/CASE with * and ?");
    cache_flag();
    option("--junit", "FILE", arguments_.junit, "Also write the results as JUnit XML");
    option("--timeout", "SECONDS", arguments_.timeout,
           "When one stage, such as loading, counts as hung")
        ->check(within(0.001, kLongestTimeout))
        ->capture_default_str();
    json_flag();
    runtime_flags();
  }

  void add_new() {
    command("new", create_project, "Start a plugin project in ./NAME",
            "  backplane new acme\n  backplane new acme --kind compiler");
    subject("NAME", "Lower-case letters, digits and '_'");
    option("--kind", "KIND", arguments_.kind, "kernels (default), device or compiler")
        ->check(CLI::IsMember({"kernels", "device", "compiler"}).description(""));
  }

  CLI::App app_;
  CLI::App* command_ = nullptr;  ///< The one being declared.
  Arguments arguments_;
  Action action_ = nullptr;
};

}  // namespace
}  // namespace backplane::cli

int main(int argc, char** argv) {
  namespace cli = backplane::cli;
  // A closed pipe or a file size limit then fails the write, and is reported like any other error.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  cli::CommandLine command_line;
  try {
    return command_line.execute(argc, argv);
  } catch (const cli::UsageError& error) {
    cli::remark("error: " + std::string(error.what()) + "\nSee '" + command_line.help_command() +
                "'.");
    return cli::kWrongUsage;
  } catch (const std::bad_alloc&) {
    cli::remark("error: out of host memory");
  } catch (const std::exception& error) {
    cli::remark("error: " + std::string(error.what()));
  }
  return cli::kFailure;
}
