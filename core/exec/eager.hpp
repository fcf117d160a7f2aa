// Single ops. Each is planned as a graph of one node, once.
#pragma once

#include <unordered_map>

#include "exec/program.hpp"

namespace bp {

/// Thread-safe.
class EagerOps {
 public:
  using Attributes = decltype(Node::attributes);

  explicit EagerOps(RuntimePtr runtime) : runtime_(std::move(runtime)) {}

  /// `inputs` has null for those left out. The outputs land on the inputs' device.
  void run(std::string_view op, const Attributes& attributes, std::span<const Tensor* const> inputs,
           std::span<Tensor* const> outputs);

 private:
  friend std::shared_ptr<EagerOps> make_eager_ops(const RuntimePtr& runtime);
  void trim();
  std::shared_ptr<Program> program_for(std::string_view op, const Attributes& attributes,
                                       std::span<const Tensor* const> inputs, size_t outputs,
                                       const Device* device);

  RuntimePtr runtime_;
  LeafMutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Program>> programs_;
  size_t key_bytes_ = 0;
  std::function<void()> trim_ = [this] { trim(); };
};

/// They also answer the runtime's calls to trim.
std::shared_ptr<EagerOps> make_eager_ops(const RuntimePtr& runtime);

}  // namespace bp
