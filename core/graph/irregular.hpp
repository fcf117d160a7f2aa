// Forms of ops that ONNX forbids and ONNX Runtime runs. No kernel is shown one: the shape rules
// refuse it, and the model is planned again with `regularize` having spelled that form out.
#pragma once

#include "base/error.hpp"

namespace bp {

enum Irregularity : uint32_t {
  kShapedList = 1U << 0U,       ///< A list that has another rank, such as [[2, 3]].
  kLooseAxes = 1U << 1U,        ///< An axis that is given twice, or an axis of a scalar.
  kEmptyPart = 1U << 2U,        ///< An input that adds nothing to a Concat, and does not fit it.
  kNoSizes = 1U << 3U,          ///< An empty list for the sizes of a Split.
  kOpenTarget = 1U << 4U,       ///< A -1 beside a 0 in the target of a Reshape with `allowzero`.
  kWideSlope = 1U << 5U,        ///< A slope that widens the input of PRelu.
  kShapedScale = 1U << 6U,      ///< GroupNormalization's scale or bias, as one number or a column.
  kWideWindow = 1U << 7U,       ///< A pooling window that overhangs its input by under a stride.
  kWholeShape = 1U << 8U,       ///< ConvTranspose's `output_shape`, with the batch and channels.
  kComplexOneSided = 1U << 9U,  ///< A one-sided STFT of a complex signal.
};

class Irregular : public Error {
 public:
  Irregular(Irregularity form, const std::string& message)
      : Error(BP_INVALID, message), form_(form) {}
  Irregularity form() const { return form_; }

 private:
  Irregularity form_;
};

/// Like `fail`. The user reads the message if the form cannot be spelled out after all.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_irregular(Irregularity form,
                                                           const Parts&... parts) {
  throw Irregular(form, concat(parts...));
}

}  // namespace bp
