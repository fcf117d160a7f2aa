// A header-only C++17 wrapper over labels.h.
#ifndef BACKPLANE_LABELS_HPP
#define BACKPLANE_LABELS_HPP

#include <backplane/labels.h>

#include <backplane/backplane.hpp>

namespace backplane {

/// The class labels behind an output. One list has them, or neither for a plain tensor.
struct Labels {
  int32_t kind = BP_LABELS_NONE;
  std::vector<std::string> strings;
  std::vector<int64_t> ints;
};

inline Labels labels(const Model& model, size_t output) {
  const auto raw = detail::sized<bp_labels>(bp_model_output_labels, model.get(), output);
  Labels result{raw.kind, {}, {}};
  if (raw.strings != nullptr) result.strings.assign(raw.strings, raw.strings + raw.count);
  if (raw.ints != nullptr) result.ints.assign(raw.ints, raw.ints + raw.count);
  return result;
}

}  // namespace backplane

#endif
