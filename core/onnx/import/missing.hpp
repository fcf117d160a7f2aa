// What a file holds that a Model cannot express, gathered so that one message names it all.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace bp::onnx {

class MissingPieces {
 public:
  /// As ("input", "text", " is a string tensor"). Those that differ only in name share a line, so
  /// a problem that every layer has cannot crowd out a rare one.
  void add(std::string_view noun, std::string_view name, const std::string& problem);
  /// An op that is no reason to refuse the file, but that no plugin may have either.
  void note_custom(std::string_view op);
  /// Throws BP_UNSUPPORTED.
  void fail_if_any() const;

 private:
  struct Line {
    std::string text;
    size_t others = 0;
  };

  std::vector<Line> lines_;
  std::map<std::string, size_t> line_of_kind_;
  std::set<std::string> custom_ops_;
};

}  // namespace bp::onnx
