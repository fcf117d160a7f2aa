// Any bytes as a model, through shape inference and the rewrites. Only an Error may come of it.
#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"
#include "input.hpp"
#include "onnx/reader.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    bp::Graph graph = bp::parse_model({data, size, nullptr}, "", {}).graph;
    for (const bp::Value& value : graph.values) {
      if (value.data) touch(*value.data);
    }
    bp::infer_graph(graph);
    bp::normalize(graph);
    for (const bp::Node& node : graph.nodes) bp::decompose(graph, node);
    std::vector<bool> spatial;
    for (const bp::Node& node : graph.nodes) {
      spatial.push_back(node.def != nullptr && node.def->is(bp::kSpatial));
    }
    bp::to_channels_last(graph, spatial);
  } catch (const bp::Error&) {
    return 0;
  }
  return 0;
}
