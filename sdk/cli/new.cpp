// `backplane new`
#include <filesystem>

#include "commands.hpp"
#include "output.hpp"

namespace backplane::cli {
namespace {

namespace fs = std::filesystem;

struct TemplateFile {
  const char* kind;
  const char* name;
  const char* text;
};

/// The files of sdk/template, which describe plugins called kTemplateName.
constexpr TemplateFile kTemplate[] = {
#include "template_files.inc"
};
constexpr char kTemplateName[] = "acme";
constexpr char kSdkPlaceholder[] = "@BACKPLANE_PREFIX@";
constexpr size_t kLongestName = 32;

/// Backplane's own plugins and words, and the targets that CMake keeps for itself.
constexpr const char* kReserved[] = {
    "all",        "auto",       "clean",         "cpu",       "cuda",   "dim",
    "edit_cache", "help",       "install",       "ml",        "opencl", "package",
    "pin",        "preinstall", "rebuild_cache", "reference", "sim",    "test"};

void check_name(const std::string& name) {
  const bool well_formed =
      !name.empty() && name.size() <= kLongestName && name[0] >= 'a' &&
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
  if (!well_formed) {
    throw UsageError(concat(quote(name), " cannot name a plugin: use up to ", kLongestName,
                            " lower-case letters, digits and '_', starting with a letter"));
  }
  if (std::ranges::find(kReserved, name) != std::end(kReserved)) {
    throw UsageError(quote(name) + " is taken by Backplane or CMake; choose another name");
  }
}

std::string replace_all(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// The folder with bin/, include/ and lib/, in a build tree and in an install alike.
fs::path own_prefix() { return fs::canonical("/proc/self/exe").parent_path().parent_path(); }

/// For the inside of a quoted CMake argument.
std::string cmake_escaped(std::string text) {
  for (const std::string special : {"\\", "\"", "$"})
    text = replace_all(text, special, "\\" + special);
  return text;
}

}  // namespace

Status create_project(const Arguments& arguments) {
  const std::string& name = arguments.subject;
  check_name(name);
  if (fs::exists(name) && !(fs::is_directory(name) && fs::is_empty(name))) {
    throw std::runtime_error(quote(name) + " already exists; remove it, or choose another name");
  }
  const std::string prefix = cmake_escaped(own_prefix());
  make_folder(name);
  for (const TemplateFile& file : kTemplate) {
    if (file.kind != arguments.kind) continue;
    const std::string text = replace_all(file.text, kTemplateName, name);
    write_file(fs::path(name) / file.name, replace_all(text, kSdkPlaceholder, prefix));
  }
  // A path that was typed may be relative to the folder that the author is about to leave.
  const bool on_path = arguments.program.find('/') == std::string::npos;
  const std::string program =
      on_path ? arguments.program : fs::canonical("/proc/self/exe").string();
  print("Made ./" + name + ", a working plugin. To build and check it:\n\n  cd " + name +
        "\n  cmake -B build && cmake --build build\n  " + shell_word(program) + " check build/" +
        name + ".so");
  return kSuccess;
}

}  // namespace backplane::cli
