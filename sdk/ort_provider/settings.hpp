// A session's provider options, as options of Backplane.
#pragma once

#include <set>

#include "ort_provider/graph.hpp"

namespace backplane::ort {

class Settings {
 public:
  Settings(const Host& host, const OrtSessionOptions* session);

  const Options& for_runtime() const { return runtime_; }
  /// The options that name a node, an input dimension or an output which this part has.
  Options for_part(const Graph& part, const Names& outputs);
  /// Throws for a name that no part had.
  void check_all_used() const;

 private:
  Options runtime_;
  Options named_;  ///< With `last_only` once for each of its names.
  std::set<size_t> used_;
};

}  // namespace backplane::ort
