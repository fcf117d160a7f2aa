// What the tests of routing and running share: small models, and a plan read back as a user would.
#pragma once

#include <backplane/backplane.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>
#include <string>
#include <vector>

#include "conformance/model_builder.hpp"

namespace scene {

namespace bp = backplane;
using bp::builder::Graph;
using Catch::Matchers::ContainsSubstring;
using Floats = std::vector<float>;
using Lines = std::vector<std::string>;
using Record = std::map<std::string, std::string>;

bp::Model load(const Graph& graph);
/// One simulated device unless the options say otherwise.
bp::Runtime with_sim(bp::Options options = {}, bp::Runtime::Log log = {});
bp::Tensor tensor(const bp::Shape& shape, const Floats& elements);

/// The objects in one list of a JSON document, with every field as text.
std::vector<Record> records(const std::string& json, const std::string& list);

struct Report {
  explicit Report(const bp::Plan& plan);

  /// "native sim:0", "rerouted host" for either of the host's plugins, or just "folded".
  std::string where(const std::string& node) const;
  const Record& operator[](const std::string& node) const;

  std::vector<Record> nodes;
  std::vector<std::string> transfers;  ///< "x host>sim:0"
  std::vector<Record> missing;
};

}  // namespace scene
