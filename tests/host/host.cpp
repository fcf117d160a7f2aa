// An application that embeds Backplane. `test_host NAME` runs one scenario.
#include "host.hpp"

#include <unistd.h>

#include <array>
#include <cstdio>
#include <map>

#include "conformance/model_builder.hpp"

namespace host {
namespace {

std::map<std::string, void (*)()>& scenarios() {
  static std::map<std::string, void (*)()> known;
  return known;
}

constexpr int64_t kDistinctRows = 7;

float x_at(int64_t row, int64_t column) { return (((row % kDistinctRows) + column) % 5) - 2; }
float w_at(int64_t row, int64_t column) { return (((row * column) + row) % 3) - 1; }
float b_at(int64_t column) { return column % 4; }

/// The first rows of the output, which then repeat.
std::array<float, kDistinctRows * kWidth> expected_rows() {
  std::array<float, kDistinctRows * kWidth> y{};
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    float sum = b_at(i % kWidth);
    for (int64_t k = 0; k < kWidth; ++k) sum += x_at(i / kWidth, k) * w_at(k, i % kWidth);
    y[i] = std::max(sum, 0.0F) + x_at(i / kWidth, i % kWidth);
  }
  return y;
}

}  // namespace

bool add_scenario(const char* name, void (*run)()) { return scenarios().emplace(name, run).second; }

void expect(bool condition, const std::string& message, std::source_location place) {
  if (condition) return;
  std::fprintf(stderr, "%s:%u: failed: %s\n", place.file_name(), place.line(), message.c_str());
  _exit(1);
}

std::vector<std::string> devices(const backplane::Runtime& runtime) {
  std::vector<std::string> names = {"reference", "sim"};
  // Without the cpu plugin, its name still stands for host memory.
  if (runtime.device("cpu").info().id != std::string("host")) names.emplace_back("cpu");
  return names;
}

backplane::Runtime make_runtime(backplane::Options options) {
  options.insert(options.begin(), {{"sim.devices", "1"}, {"device", "reference"}});
  return backplane::Runtime(options);
}

const std::string& model_bytes() {
  static const std::string bytes = [] {
    std::vector<float> w;
    std::vector<float> b;
    for (int64_t i = 0; i < kWidth * kWidth; ++i) w.push_back(w_at(i / kWidth, i % kWidth));
    for (int64_t i = 0; i < kWidth; ++i) b.push_back(b_at(i));
    backplane::builder::Graph graph;
    const auto x = graph.input("x", BP_F32, {"batch", "length", kWidth});
    const auto product = graph.op("MatMul", {x, graph.floats({kWidth, kWidth}, w)});
    const auto sum = graph.op("Add", {product, graph.floats({kWidth}, b)});
    graph.output(graph.op("Add", {graph.op("Relu", {sum}), x}));
    return graph.model();
  }();
  return bytes;
}

backplane::Model model() {
  return backplane::Model::parse(model_bytes().data(), model_bytes().size());
}

backplane::Tensor input(int64_t batch, int64_t length) {
  auto x = backplane::Tensor::empty(backplane::DType::f32, {batch, length, kWidth});
  auto* elements = x.data<float>();
  for (int64_t i = 0; i < batch * length * kWidth; ++i) elements[i] = x_at(i / kWidth, i % kWidth);
  return x;
}

bool is_right(const backplane::Tensor& y) {
  static const auto rows = expected_rows();
  const std::vector<float> elements = y.to_vector<float>();
  for (size_t i = 0; i < elements.size(); ++i) {
    if (elements[i] != rows[i % rows.size()]) return false;
  }
  return !elements.empty();
}

bool runs_right(const backplane::Program& program, int64_t batch, int64_t length) {
  const backplane::Tensor y = program.run({{"x", input(batch, length)}}).at(0);
  return y.shape() == backplane::Shape{batch, length, kWidth} && is_right(y);
}

}  // namespace host

int main(int argc, char** argv) {
  host::expect(argc == 2 && host::scenarios().contains(argv[1]), "name one scenario");
  try {
    host::scenarios().at(argv[1])();
  } catch (const std::exception& error) {
    host::expect(false, error.what());
  }
}
