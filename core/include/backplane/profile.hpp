// A header-only C++17 wrapper over profile.h, which states the rules of each call.
#ifndef BACKPLANE_PROFILE_HPP
#define BACKPLANE_PROFILE_HPP

#include <backplane/profile.h>

#include <backplane/backplane.hpp>

namespace backplane {

/// The time of some traced runs, by kernel. Printing it gives the summary.
class Profile : public detail::Handle<bp_profile, bp_profile_release> {
 public:
  Profile() = default;
  /// Of the context's latest run with BP_RUN_TRACE.
  explicit Profile(const Context& context)
      : Handle(detail::result<bp_profile*>(bp_context_profile, context.get())) {}

  /// Adds the runs of another profile.
  void add(const Profile& more) { detail::check(bp_profile_add(get(), more.get())); }
  /// In a mean run.
  double multiply_adds() const { return bp_profile_multiply_adds(get()); }
  /// With the time of an untraced run, the cost of tracing is taken off.
  std::string report(Format format = Format::summary, double untraced_ms = 0) const {
    return detail::text(bp_profile_report, get(), static_cast<bp_format>(format), untraced_ms);
  }
  friend std::ostream& operator<<(std::ostream& out, const Profile& profile) {
    return out << profile.report();
  }
};

}  // namespace backplane

#endif
