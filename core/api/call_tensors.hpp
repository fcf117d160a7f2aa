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
    for (const std::unique_ptr<bp_tensor>& unused : lists_.made) {
      if (unused) unused->tensor = {};
    }
    if (spare_ != nullptr) std::swap(lists_, *spare_);
  }

  std::vector<const Tensor*>& inputs() { return lists_.inputs; }
  std::span<Tensor* const> outputs() const { return lists_.outputs; }

  /// Adds the caller's tensor as the next output, or a new one if `given` is null.
  void add_output(bp_tensor* given) {
    if (lists_.made.size() == lists_.outputs.size()) lists_.made.emplace_back();
    std::unique_ptr<bp_tensor>& made = lists_.made[lists_.outputs.size()];
    if (given == nullptr && !made) made = std::make_unique<bp_tensor>();
    lists_.outputs.push_back(given != nullptr ? &given->tensor : &made->tensor);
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
    std::vector<std::unique_ptr<bp_tensor>>
        made;  ///< Those of carried outputs serve the next call.
  };

  Lists* spare_;
  Lists lists_;
};

}  // namespace bp
