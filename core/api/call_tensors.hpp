// The tensors of one call, between the C API's handles and the executor.
#pragma once

#include <utility>
#include <vector>

#include "api/handles.hpp"
#include "api/per_thread.hpp"

namespace bp {

/// New handles reach the caller only on `commit`. The lists are borrowed from the thread, so that a
/// repeated call allocates nothing else; a call made from inside a callback gets its own.
class CallTensors {
 public:
  CallTensors() : spare_(per_thread<Lists>()) {
    if (spare_ != nullptr) std::swap(lists_, *spare_);
  }
  CallTensors(const CallTensors&) = delete;
  CallTensors& operator=(const CallTensors&) = delete;
  ~CallTensors() {
    lists_.inputs.clear();
    lists_.outputs.clear();
    lists_.made.clear();
    if (spare_ != nullptr) std::swap(lists_, *spare_);
  }

  std::vector<const Tensor*>& inputs() { return lists_.inputs; }
  std::span<Tensor* const> outputs() const { return lists_.outputs; }

  /// Adds the caller's tensor as the next output, or a new one if `given` is null.
  void add_output(bp_tensor* given) {
    lists_.made.push_back(given != nullptr ? nullptr : std::make_unique<bp_tensor>());
    lists_.outputs.push_back(given != nullptr ? &given->tensor : &lists_.made.back()->tensor);
  }

  /// Hands over the new handles that the call has filled.
  void commit(std::span<bp_tensor*> handles) noexcept {
    for (size_t i = 0; i < handles.size(); ++i) {
      if (lists_.made[i] && lists_.made[i]->tensor.buffer) handles[i] = lists_.made[i].release();
    }
  }

 private:
  struct Lists {
    std::vector<const Tensor*> inputs;
    std::vector<Tensor*> outputs;
    std::vector<std::unique_ptr<bp_tensor>> made;
  };

  Lists* spare_;
  Lists lists_;
};

}  // namespace bp
