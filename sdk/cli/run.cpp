// `backplane run`
#include <backplane/labels.hpp>
#include <filesystem>

#include "commands.hpp"
#include "inputs.hpp"
#include "output.hpp"
#include "settings.hpp"
#include "tooling/elements.hpp"

namespace backplane::cli {
namespace {

constexpr size_t kValuesShown = 4;
constexpr size_t kLabelsShown = 100;

bool npy_has(DType dtype) {
  const size_t bits = bp_dtype_bits(static_cast<bp_dtype>(dtype));
  return is_float(dtype) ? bits >= 16 && dtype != DType::bf16 : bits >= 8;
}

/// Files are numbered, because an output's name comes from the model and must not become a path.
std::string save(const Tensor& output, size_t index, const std::filesystem::path& folder) {
  const char* extension = npy_has(output.dtype()) ? ".npy" : ".pb";
  const std::string path = folder / ("output_" + std::to_string(index) + extension);
  output.save(path);
  return path;
}

std::string label_text(const Labels& labels, size_t index) {
  return labels.ints.empty() ? quote(labels.strings.at(index)) : std::to_string(labels.ints[index]);
}

/// Says what an output's numbers stand for, if they stand for anything.
std::string legend(const std::string& output, const Labels& labels) {
  if (labels.kind == BP_LABELS_NONE) return "";
  std::vector<std::string> names;
  for (size_t i = 0; i < labels.strings.size() + labels.ints.size(); ++i) {
    names.push_back(label_text(labels, i));
  }
  const char* relation =
      labels.kind == BP_LABELS_COLUMNS ? " has a column for each of " : " holds positions in ";
  return printable(output) + relation + join(names, kLabelsShown) + "\n";
}

std::string first_values(const Tensor& output, const Labels& labels) {
  const auto shown = static_cast<int64_t>(std::min(output.size(), kValuesShown));
  if (shown == 0) return "";
  std::string text;
  for (const double value : elements(Tensor::wrap(output.data(), output.dtype(), {shown}))) {
    text += number_text(value, is_float(output.dtype()) ? 5 : 16) + " ";
    if (labels.kind != BP_LABELS_ELEMENTS) continue;
    text += "(" + label_text(labels, static_cast<size_t>(value)) + ") ";
  }
  return output.size() > kValuesShown ? text + "..." : text;
}

}  // namespace

Status run(const Arguments& arguments) {
  const Settings settings(arguments);
  const Runtime runtime(settings.runtime);
  const Model model = Model::load(arguments.subject, settings.model);
  const Inputs inputs = load_inputs(model, arguments);
  const bool saving = !arguments.output_dir.empty();
  if (saving) make_folder(arguments.output_dir);

  const Program program = runtime.compile(model, "", settings.plan);
  Context context(program);
  RunOptions options;
  if (!arguments.trace.empty()) options.flags = BP_RUN_TRACE;
  const std::vector<Tensor> outputs = context.run(inputs, options);

  const std::vector<Port> ports = model.outputs();
  Rows rows = {{"OUTPUT", "TYPE", saving ? "FILE" : "VALUES"}};
  std::string legends;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Labels own = labels(model, i);
    legends += legend(ports[i].name, own);
    rows.push_back(
        {printable(ports[i].name), type_text(outputs[i]),
         saving ? save(outputs[i], i, arguments.output_dir) : first_values(outputs[i], own)});
  }
  const Plan placement = program.plan();
  if (!arguments.report.empty()) write_file(arguments.report, placement.report(Format::json));
  if (!arguments.trace.empty()) write_file(arguments.trace, context.trace());
  print(table(rows) + legends + "\n" + placement.report());
  return kSuccess;
}

}  // namespace backplane::cli
