// The objects behind the C API's opaque types for models and plans.
#pragma once

#include <backplane/backplane.h>

#include <mutex>

#include "report/explanation.hpp"

struct bp_model {
  explicit bp_model(bp::Model parsed);

  std::shared_ptr<const bp::Model> model;
  /// For each of its ports, the dimensions' names.
  std::map<const bp::Port*, std::vector<const char*>> dim_names;
  std::map<const bp::Labels*, std::vector<const char*>> labels;
  std::vector<bp_option> properties;  ///< Those of its metadata.
};

struct bp_plan {
  explicit bp_plan(std::shared_ptr<const bp::Plan> made) : plan(std::move(made)) {}

  std::shared_ptr<const bp::Plan> plan;
  mutable std::mutex mutex;
  mutable std::optional<bp::Explanation> explanation;  ///< Made when a node is first read.
};
