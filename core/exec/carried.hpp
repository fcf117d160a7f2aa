// What a context keeps from one run to the next: carried outputs, and bound inputs.
#pragma once

#include "exec/block_copy.hpp"
#include "graph/kv_caches.hpp"
#include "route/plan.hpp"

namespace bp {

using CarriedPorts = std::shared_ptr<const std::vector<std::pair<size_t, size_t>>>;

/// A failed run leaves the state as it was. One that fails after it has returned is undone before
/// the next, unless another was already queued on its results: the state is then lost.
///
/// A KV cache lives in a buffer with spare room, to which kernels append. If the model's length can
/// be raised (KvCaches::Length), a run sees the whole buffer and a length to match, so that every
/// step has the same shapes. Otherwise it sees the part in use, through strides.
///
/// Inputs and outputs go by their numbers as ports.
class CarriedState {
 public:
  /// Both must outlive it.
  CarriedState(const Model& model, Streams& streams);

  void add(size_t output, size_t input);
  /// Keeps a copy, in `space`, for the runs that leave the input out. Null unbinds it.
  void bind(size_t input, const Tensor* tensor, Device* space);
  /// The input that an output is carried to, if it is.
  std::optional<size_t> input_of(size_t output) const;
  /// Each carried output with its input. Null if there is none.
  const CarriedPorts& ports() const { return ports_; }

  // The steps of a run, in order.
  /// Puts the state in the place of the inputs that were left out. Throws if it is lost, or lacks a
  /// step whose failure nobody has been told of.
  void supply(std::span<const Tensor*> inputs);
  /// Gives the KV caches room for the checked inputs, and raises the length among them to match.
  void make_room(std::span<const Tensor*> inputs);
  /// Makes the slot of a carried input fit for the plan's kernels.
  void present(size_t output, const Plan& plan, Slot& input);
  /// The buffer for a kernel's output of `shape` that extends `past`, and its strides: the same
  /// buffer while there is room, and then a longer one. Null if it needs a plain one.
  static BufferPtr extend(const Slot& past, std::span<const int64_t> shape, Device* space,
                          Shape& strides, Streams& streams);
  /// Moves the state to the host, so that another plan finds the devices free. The queues must be
  /// idle.
  void move_to_host();
  /// Takes a run's result. Throws if a cache has outgrown its fixed capacity.
  void take(size_t output, const Tensor& result, const Shape& strides);
  /// Makes the results the state. `fence` is null if the run is done.
  void commit(const std::shared_ptr<const Plan>& plan, const EventPtr& fence) noexcept;
  /// Lets go of all that a failed run was given or has made.
  void roll_back() noexcept;

  // These wait for queued runs, and change nothing if they throw. An empty list of inputs means all
  // the carried ones.
  /// A copy in host memory.
  Tensor read(size_t input);
  void truncate(std::span<const size_t> inputs, int64_t axis, int64_t length);
  void reorder(std::span<const size_t> inputs, int64_t axis, std::span<const int64_t> indices);
  /// Becomes a copy of the state of another context of the same program.
  void copy_from(CarriedState& source);

 private:
  static constexpr int64_t kUnknown = -1;

  struct State {
    Slot slot;
    std::shared_ptr<const Plan> plan;  ///< The plan whose kernels can take its strides.
    EventPtr made;                     ///< The end of the run that makes it, until that is known.
    bool lost = false;
    int64_t length = kUnknown;  ///< The tokens in a KV cache. Its shape may give its capacity.
    bool fixed = false;         ///< That capacity was the application's choice.
  };
  struct Carry {
    size_t output = 0;
    size_t input = 0;
    const KvCaches::Cache* cache = nullptr;
    State state;
    State earlier;     ///< What `state` replaced, while it has `made`.
    EventPtr failure;  ///< Of the run that was undone.
    // During a run.
    const Tensor* passed = nullptr;  ///< What the application gave for the input.
    bool may_drop = false;           ///< The run may drop tokens from a sliding cache.
    Slot staged;                     ///< A copy of that, with room.
    State next;                      ///< Replaces `state` once the run has succeeded.
  };

  Carry& of_output(size_t output) { return carries_[by_output_[output]]; }
  std::string name_of(const Carry& carry) const;
  static void settle(Carry& carry);
  /// Throws if the state is on a device that is lost.
  void require_device(const Carry& carry) const;
  void require_usable(const Carry& carry) const;
  [[noreturn]] void fail_full(const Carry& carry, int64_t capacity, int64_t tokens) const;
  /// Gives its capacity.
  int64_t make_room(Carry& carry, const Tensor*& input, int64_t total, int64_t tokens);
  void raise_length(const Tensor*& input, int64_t length);
  /// What is in use of a state's tensor.
  static Block used_part(const Carry& carry);
  /// Replaces each state with `change(carry, axis)`.
  template <class Change>
  void edit(std::span<const size_t> inputs, int64_t axis, const Change& change);
  Carry& with_value(size_t input);

  const Model& model_;
  Streams& streams_;
  std::shared_ptr<const KvCaches> kv_;  ///< Found when the first output is carried.
  std::vector<Carry> carries_;
  CarriedPorts ports_;
  std::vector<size_t> by_output_;  ///< Indices into `carries_`, or SIZE_MAX.
  std::vector<size_t> by_input_;
  std::map<size_t, Tensor> bound_;
  Tensor raised_;  ///< The mask or number that stands in for the model's length input.
};

}  // namespace bp
