#include "output.hpp"

#include <cerrno>
#include <cstdio>
#include <filesystem>

namespace backplane::cli {
namespace {

bool put_lines(const std::string& text, std::FILE* file) {
  const std::string lines =
      bp::escape_controls(text) + (text.empty() || text.back() == '\n' ? "" : "\n");
  return std::fwrite(lines.data(), 1, lines.size(), file) == lines.size() && std::fflush(file) == 0;
}

}  // namespace

void print(const std::string& text) {
  if (put_lines(text, stdout)) return;
  throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
}

void remark(const std::string& text) { put_lines(text, stderr); }

void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw std::system_error(error, "cannot make the folder " + bp::quote_path(path));
}

std::string shell_word(const std::string& word) {
  constexpr char kPlain[] =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
  if (bp::escape_controls(word) != word) {
    std::string escaped = "$'";
    for (const char letter : word) {
      escaped += (letter == '\'' || letter == '\\' ? "\\" : "") + printable({&letter, 1});
    }
    return escaped + "'";
  }
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace backplane::cli
