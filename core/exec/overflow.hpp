// What a program does about runs that do not fit on its devices.
#pragma once

#include "exec/executable.hpp"
#include "exec/streams.hpp"

namespace bp {

class Program;

/// The model is planned again for the run's shapes, in one of two ways. Either the weights stay
/// where they are, and the new plan is for large runs alone. Or, if that keeps more work on the
/// devices and no other context is using the old plans, those are dropped to make room; the first
/// plan is then made again once runs are small. Thread-safe.
class Overflow {
 public:
  using ExecutablePtr = std::shared_ptr<const Executable>;

  struct Caller {
    const Variant& variant;
    std::span<const Tensor* const> inputs;
    /// Makes its context give up its plans, and all that it has on devices.
    std::function<void()> let_go;
  };

  explicit Overflow(Program& program) : program_(program) {}

  /// What the run should try first, in place of the program's usual plan for its variant.
  ExecutablePtr start(ExecutablePtr usual, const Caller& caller) {
    return happened_ ? choose(std::move(usual), caller) : std::move(usual);
  }
  /// What to try after a device was full, as it has been `earlier` times in this run. Throws if
  /// nothing can move.
  ExecutablePtr next(ExecutablePtr failed, const DeviceFull& full, size_t earlier,
                     const Caller& caller);
  /// Call with the program's lock.
  bool keeps(const Executable& executable) const;
  void trim();

 private:
  /// A plan that a run did not fit.
  struct Outgrown {
    std::shared_ptr<const Plan> plan;
    uint64_t excess = 0;  ///< By the planner's estimate, which may be 0.
    std::vector<Shape> latest_shapes;
    uint64_t latest_excess = 0;

    Outgrown(std::shared_ptr<const Plan> failed, std::vector<Shape> shapes);
    uint64_t excess_of(const std::vector<Shape>& shapes);
    /// Whether such a run needs about as much room as that one.
    bool is_like(const std::vector<Shape>& shapes) { return 2 * excess_of(shapes) >= excess; }
    bool must_fail(const std::vector<Shape>& shapes) {
      return excess_of(shapes) > 0 && is_like(shapes);
    }
  };
  struct Entry {
    Variant variant;
    Outgrown outgrown;
    ExecutablePtr executable;
  };

  ExecutablePtr choose(ExecutablePtr usual, const Caller& caller);
  ExecutablePtr plan_again(const std::shared_ptr<const Plan>& failed, PlanRequest request,
                           bool was_entry, const Caller& caller);
  bool replace_plans(const PlanRequest& request, const Plan& weights);
  Entry* find(const Variant& variant);

  Program& program_;
  std::atomic<bool> happened_ = false;
  // The program's `building_` guards the rest. Changing the list takes its lock too.
  std::list<Entry> entries_;
  std::optional<Outgrown> dropped_;  ///< The first plan, while another stands in for it.
  uint64_t patience_ = 0;            ///< How many small runs in a row bring it back.
  uint64_t small_runs_ = 0;
};

}  // namespace bp
