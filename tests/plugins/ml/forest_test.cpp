// Random forests, whole and damaged, in a form that the sanitizers' builds can run.
#include <backplane/backplane.hpp>
#include <catch2/catch_test_macros.hpp>
#include <random>

namespace {

using namespace backplane;
using Ints = std::vector<int64_t>;

constexpr int64_t kTrees = 20;
constexpr int64_t kBranches = 15;
constexpr int64_t kNodes = (2 * kBranches) + 1;
constexpr int64_t kFeatures = 3;

/// Full trees. Each leaf gives its own id to a target.
struct Trees {
  Trees(std::mt19937& random, bool mixed) {
    for (int64_t i = 0; i < kTrees * kNodes; ++i) {
      const int64_t id = i % kNodes;
      trees.push_back(i / kNodes);
      ids.push_back(id);
      modes.emplace_back(id < kBranches ? "BRANCH_LT" : "LEAF");
      features.push_back(static_cast<int64_t>(random() % kFeatures));
      thresholds.push_back(static_cast<float>(random() % 8));
      if_true.push_back((2 * id) + 1);
      if_false.push_back((2 * id) + 2);
      targets.push_back((mixed ? i : i / kNodes) % 2);
      weights.push_back(static_cast<float>(id));
    }
  }

  std::vector<float> walk(const std::vector<float>& x) const {
    std::vector<float> y(2 * x.size() / kFeatures);
    for (size_t row = 0; row < y.size() / 2; ++row) {
      for (int64_t root = 0; root < kTrees * kNodes; root += kNodes) {
        int64_t at = root;
        while (at - root < kBranches) {
          at = root +
               (x[(row * kFeatures) + features[at]] < thresholds[at] ? if_true : if_false)[at];
        }
        y[(2 * row) + targets[at]] += weights[at];
      }
    }
    return y;
  }

  std::vector<float> run(const Runtime& runtime, std::vector<float>& x) const {
    const Tensor input = Tensor::wrap(x.data(), DType::f32, {std::ssize(x) / kFeatures, kFeatures});
    const Tensor y = runtime.op("ai.onnx.ml::TreeEnsembleRegressor", {input},
                                {{"n_targets", 2},
                                 {"nodes_treeids", trees},
                                 {"nodes_nodeids", ids},
                                 {"nodes_modes", modes},
                                 {"nodes_featureids", features},
                                 {"nodes_values", thresholds},
                                 {"nodes_truenodeids", if_true},
                                 {"nodes_falsenodeids", if_false},
                                 {"target_treeids", trees},
                                 {"target_nodeids", ids},
                                 {"target_ids", targets},
                                 {"target_weights", weights}});
    const auto* first = static_cast<const float*>(y.data());
    return {first, first + y.size()};
  }

  Ints trees, ids, features, if_true, if_false, targets;
  std::vector<float> thresholds, weights;
  std::vector<std::string> modes;
};

std::vector<float> random_rows(std::mt19937& random, size_t rows) {
  std::vector<float> x(rows * kFeatures);
  for (float& value : x) value = static_cast<float>(random() % 8);
  return x;
}

}  // namespace

TEST_CASE("a forest gives what a plain walk gives, however its work is divided") {
  const Runtime runtime(Options{{"threads", "2"}});
  std::mt19937 random(1);
  for (const size_t rows : {1, 13, 101, 1003}) {
    for (const bool mixed : {false, true}) {
      const Trees trees(random, mixed);
      std::vector<float> x = random_rows(random, rows);
      CHECK(trees.run(runtime, x) == trees.walk(x));
    }
  }
}

TEST_CASE("a forest with one wrong number runs, or is refused as invalid") {
  const Runtime runtime;
  std::mt19937 random(2);
  std::vector<float> x = random_rows(random, 9);
  size_t refused = 0;
  for (const auto list : {&Trees::trees, &Trees::ids, &Trees::features, &Trees::if_true,
                          &Trees::if_false, &Trees::targets}) {
    for (const int64_t wrong : Ints{INT64_MIN, -1, 0, 3, kNodes, INT32_MAX, INT64_MAX}) {
      Trees trees(random, true);
      (trees.*list)[kNodes + (random() % kBranches)] = wrong;
      try {
        const std::vector<float> y = trees.run(runtime, x);
        CHECK(y.size() == 18);
      } catch (const Error& error) {
        CHECK(error.status() == BP_INVALID);
        ++refused;
      }
    }
  }
  CHECK(refused >= 30);
}
