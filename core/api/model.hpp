// The objects behind the C API's opaque types for models and plans.
#pragma once

#include "route/plan.hpp"

struct bp_model {
  explicit bp_model(bp::Model parsed);

  std::shared_ptr<const bp::Model> model;
  /// For each of its ports, the dimensions' names.
  std::map<const bp::Port*, std::vector<const char*>> dim_names;
};

struct bp_plan {
  std::shared_ptr<const bp::Plan> plan;
};
