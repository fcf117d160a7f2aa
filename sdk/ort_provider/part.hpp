// One fused node of the host's graph, which a Backplane program runs.
#pragma once

#include <atomic>
#include <mutex>

#include "ort_provider/model.hpp"

namespace backplane::ort {

class Part {
 public:
  /// `inputs` and `outputs` are the fused node's. The graph's constants must still be valid.
  Part(const Host& host, Runtime runtime, Graph graph, const Names& inputs, Names outputs,
       Options options);

  /// Where each node runs, as of the part's making.
  const std::string& summary() const { return summary_; }
  /// Any number of threads may call this at once.
  void run(OrtKernelContext* context);

 private:
  /// A value that the fused node receives.
  struct Slot {
    std::string name;
    size_t index;
    const void* address;  ///< Where a weight was when the program was made.
  };

  void make_programs();
  void bind_weights(OrtKernelContext* context);
  Tensor input(OrtKernelContext* context, const Slot& slot) const;
  Tensor output(OrtKernelContext* context, size_t index, const Shape& shape) const;

  const Host& host_;
  Runtime runtime_;
  Graph graph_;  ///< Emptied once the weights are bound.
  Names outputs_;
  Options options_;
  std::string summary_;
  std::vector<Slot> inputs_;
  std::vector<Slot> weights_;
  Program program_;
  bool in_place_ = false;  ///< Whether the outputs' shapes can be had without a kernel.
  Program shapes_;         ///< Gives them, if so.
  std::mutex binding_;
  std::atomic<bool> bound_ = false;
  std::atomic<bool> small_outputs_ = false;  ///< In the latest run.
};

}  // namespace backplane::ort
