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

/// An input or output as the file declares it.
struct Port {
  std::string name;
  DType dtype = DType::unknown;
  std::optional<Shape> shape;          ///< -1 for a dimension that may vary.
  std::vector<std::string> dim_names;  ///< One for each dimension; "" for none.
};

struct Model {
  /// Only the inputs and stored constants have facts yet, and the outputs of custom ops if the file
  /// gives them. Input dimensions that share a name share a symbol.
  Graph graph;
  std::vector<FileNode> nodes;  ///< Those of bodies too.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

}  // namespace bp
