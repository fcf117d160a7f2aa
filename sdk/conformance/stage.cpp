#include "stage.hpp"

#include <cfenv>
#include <cstring>

#include "child.hpp"
#include "output/text.hpp"
#include "subject.hpp"

namespace backplane::conformance {
namespace {

#ifdef __x86_64__
// Bits of MXCSR.
constexpr unsigned kRaisedFlags = 0x3F;
constexpr unsigned kRounding = 0x6000;
constexpr unsigned kFlushing = 0x8040;
#endif

/// Puts the thread's mode back when it ends.
class SavedMode {
 public:
  SavedMode() { fegetmode(&mode_); }
  SavedMode(const SavedMode&) = delete;
  SavedMode& operator=(const SavedMode&) = delete;
  ~SavedMode() { fesetmode(&mode_); }

  /// The part of the mode that is no longer as saved, or null.
  const char* change() const {
    femode_t now{};
    fegetmode(&now);
#ifdef __x86_64__
    const unsigned bits = (now.__mxcsr ^ mode_.__mxcsr) & ~kRaisedFlags;
    if ((bits & kFlushing) != 0) return "whether subnormals are flushed to zero";
    if ((bits & kRounding) != 0) return "the direction of rounding";
    if (bits != 0) return "which exceptions trap";
    return now.__control_word == mode_.__control_word ? nullptr : "the x87 control word";
#else
    return std::memcmp(&now, &mode_, sizeof now) == 0 ? nullptr : "its control register";
#endif
  }

 private:
  femode_t mode_{};
};

}  // namespace

void during(std::string_view name, const std::function<void()>& work) {
  Child::announce(name);
  const SavedMode saved;
  work();
  if (const char* change = saved.change()) {
    throw Wrong(bp::concat("the plugin left the thread's floating-point mode changed while ", name,
                           ": ", change));
  }
  Child::announce(bp::concat("finishing, after ", name));
}

void during_other_mode(std::string_view name, const std::function<void()>& work) {
  const SavedMode saved;
  std::fesetround(FE_TOWARDZERO);
#ifdef __x86_64__
  femode_t mode{};
  fegetmode(&mode);
  mode.__mxcsr |= kFlushing;
  fesetmode(&mode);
#endif
  during(name, work);
}

}  // namespace backplane::conformance
