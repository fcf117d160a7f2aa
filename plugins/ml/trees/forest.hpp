// Scoring rows with a tree ensemble, on several threads.
#pragma once

#include "ml/trees/ensemble.hpp"

namespace ml {

/// How the rows of one shape are divided into tasks, and where each task's memory is.
struct Tasks {
  size_t rows = 0;
  size_t block = 0;  ///< The rows in a task.
  size_t parts = 1;  ///< If above 1, one block has all the rows, and the trees are divided instead.
  size_t start = 0;  ///< Of the scratch memory, which has a slot for each worker or part.
  size_t slot_bytes = 0;
};

class Forest {
 public:
  /// Takes a row's index and its score for each target, which it may change. Scores are added in
  /// f64. That of a target without a vote is -0.
  using Finish = std::function<void(size_t, double*)>;

  /// An input of f64 is compared in f64, and any other in f32.
  static std::unique_ptr<const Forest> make(const Ensemble& ensemble, DType input);

  Forest() = default;
  Forest(const Forest&) = delete;
  Forest& operator=(const Forest&) = delete;
  virtual ~Forest() = default;

  /// In `specialize`, for the rows of input 0.
  virtual Tasks divide(bp::Call& call) const = 0;
  virtual void score(const bp::Call& call, const Tasks& tasks, const Finish& finish) const = 0;
};

}  // namespace ml
