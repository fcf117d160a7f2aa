#include "onnx/import/missing.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace bp::onnx {
namespace {

constexpr size_t kShown = 100;

}  // namespace

void MissingPieces::add(std::string_view noun, std::string_view name, const std::string& problem) {
  const auto [kind, is_new] = line_of_kind_.try_emplace(concat(noun, problem), lines_.size());
  if (is_new) {
    lines_.push_back({concat(noun, " ", quote(name), problem)});
  } else {
    ++lines_[kind->second].others;
  }
}

void MissingPieces::note_custom(std::string_view op) { custom_ops_.insert(printable(op)); }

void MissingPieces::fail_if_any() const {
  if (lines_.empty()) return;
  std::string text = "it needs what Backplane does not support:";
  for (const Line& line : std::span(lines_).first(std::min(lines_.size(), kShown))) {
    text += concat("\n  ", line.text);
    if (line.others > 0) text += concat(" (and ", line.others, " more like it)");
  }
  if (lines_.size() > kShown) text += concat("\n  and ", lines_.size() - kShown, " more");
  if (!custom_ops_.empty()) {
    const std::vector<std::string> ops(custom_ops_.begin(), custom_ops_.end());
    text += concat("\n  ops that only a plugin could add: ", join(ops, kShown));
  }
  fail(BP_UNSUPPORTED, text);
}

}  // namespace bp::onnx
