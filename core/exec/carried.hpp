// The outputs that a context keeps as inputs of its next run.
#pragma once

#include "exec/slot.hpp"
#include "exec/streams.hpp"
#include "route/plan.hpp"

namespace bp {

/// A failed run leaves the state as it was. One that fails after it has returned is undone before
/// the next, unless another was already queued on its results: the state is then lost.
class CarriedState {
 public:
  struct State {
    Slot slot;
    std::shared_ptr<const Plan> plan;  ///< The plan whose kernels can take its strides.
    EventPtr made;                     ///< The end of the run that makes it, until that is known.
    bool lost = false;
  };
  struct Carry {
    size_t output = 0;
    size_t input = 0;
    State state;
    State earlier;     ///< What `state` replaced, while it has `made`.
    Slot next;         ///< Replaces `state` once the run has succeeded.
    EventPtr failure;  ///< Of the run that was undone.
  };

  /// The model must outlive it.
  explicit CarriedState(const Model& model);

  void add(size_t output, size_t input);
  std::span<Carry> all() { return carries_; }
  /// Null unless the output is carried.
  Carry* of_output(size_t output);
  /// Puts the state in the place of the inputs that were left out. Throws if it is lost, or lacks a
  /// step whose failure nobody has been told of.
  void supply(std::span<const Tensor*> inputs);
  /// Takes over each `next`. `fence` is null if the run is done.
  void commit(const std::shared_ptr<const Plan>& plan, const EventPtr& fence) noexcept;

 private:
  static constexpr size_t kNone = SIZE_MAX;

  const Model& model_;
  std::vector<Carry> carries_;
  std::vector<size_t> by_output_;
  std::vector<bool> carried_inputs_;
};

}  // namespace bp
