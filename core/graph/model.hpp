// A parsed file.
#pragma once

#include "graph/graph.hpp"

namespace bp {

/// A node as the file has it. Reports have one entry for each.
struct FileNode {
  std::string name;
  std::string op;
  std::vector<std::string> outputs;  ///< Empty for the nodes of a body.
};

/// The class labels behind an output that the file declares as strings, or as maps.
struct Labels {
  bool of_columns = false;  ///< They name its columns. Otherwise its elements are their positions.
  std::vector<std::string> strings;
  std::vector<int64_t> ints;  ///< If there are no strings.
};
using LabelsPtr = std::shared_ptr<const Labels>;

/// An input or output as the file declares it.
struct Port {
  std::string name;
  DType dtype = DType::unknown;
  std::optional<Shape> shape;          ///< -1 for a dimension that may vary.
  std::vector<std::string> dim_names;  ///< One for each dimension; "" for none.
  LabelsPtr labels = nullptr;
};

/// What a file says of itself.
struct Metadata {
  std::string producer, producer_version, domain, description, graph_name, graph_description;
  int64_t version = 0;
  std::vector<std::pair<std::string, std::string>> properties;
};

struct Model {
  std::shared_ptr<const Metadata> metadata;  ///< Null unless it comes from a file.
  /// Only the inputs and stored constants have facts yet, and the outputs of custom ops if the file
  /// gives them. Input dimensions that share a name share a symbol.
  Graph graph;
  std::vector<FileNode> nodes;  ///< Those of bodies too.
  std::vector<Port> inputs;     ///< Those that every run must give.
  std::vector<Port> outputs;
  /// The inputs that have an initializer, in the file's order. In `graph` they are constants.
  std::vector<Port> optional_inputs;
  /// Those that `with_outputs` took out of `inputs`. A run may give them, and does not read them.
  std::vector<Port> unused_inputs;
  std::shared_ptr<const Model> whole;  ///< What `with_outputs` made it from.
  /// Behind `with_fed_inputs`, and set only if there are optional inputs. Old and foreign ops are
  /// lowered by what is known of their operands, so the graph is built anew.
  std::function<Model(std::span<const size_t>)> import_fed;
};

/// The model in which some of `optional_inputs`, given by rising index, are required: they follow
/// the other inputs, in that order. It has the same nodes and outputs, no optional inputs, and the
/// same Constant for each weight. Reads no file, and is thread-safe. `fed` must not be empty.
Model with_fed_inputs(const Model& model, std::span<const size_t> fed);

/// The model whose outputs are these values of its main graph, with the inputs that they need.
Model with_outputs(std::shared_ptr<const Model> model, std::span<const std::string_view> names);

}  // namespace bp
