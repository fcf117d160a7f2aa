#include "core/rewrites/listing.hpp"

#include "base/error.hpp"
#include "core/ops/notation.hpp"
#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"

namespace listing {
namespace {

using namespace bp;

class Parser {
 public:
  Graph parse(std::string_view text) {
    for (const std::string& statement : split(text, ';')) {
      const size_t mark = statement.find_first_of(":=");
      const auto names = split(statement.substr(0, mark), ',');
      const std::string rest = split(statement.substr(mark + 1), ';').at(0);
      statement[mark] == ':' ? add_values(names, rest) : add_node(names, rest);
    }
    infer_graph(graph_);
    return std::move(graph_);
  }

 private:
  void add_values(const std::vector<std::string>& names, const std::string& type) {
    const Facts facts = notation::facts(split(type, ' ').back());
    for (const std::string& name : names) {
      if (!type.starts_with("const ")) {
        graph_.inputs.push_back(values_[name] = graph_.add_value(name, facts));
        continue;
      }
      // Each weight differs from the others, or they would be merged.
      const Shape shape = *facts.fixed_shape();
      const Shape elements(element_count(shape), facts.ints ? facts.ints->at(0).value() : ++seed_);
      values_[name] = graph_.add_constant(name, constant_from_ints(facts.dtype, shape, elements));
    }
  }

  void add_node(const std::vector<std::string>& names, const std::string& call) {
    const size_t open = call.find('(');
    const size_t close = call.find(')');
    Node node = notation::node(call.substr(0, open) + call.substr(close + 1));
    for (const std::string& word : split(call.substr(open + 1, close - open - 1), ' ')) {
      node.inputs.push_back(operand(word));
    }
    node.outputs.clear();
    for (const std::string& name : names) {
      node.outputs.push_back(values_[name] = graph_.add_value(name));
    }
    node.origins = {static_cast<int32_t>(graph_.nodes.size())};
    complete(node);
    graph_.outputs = node.outputs;
    graph_.nodes.push_back(std::move(node));
  }

  ValueId operand(const std::string& word) {
    if (word == "-") return kAbsent;
    if (values_.contains(word)) return values_[word];
    if (word[0] != '{') {
      const double number = std::stod(word);
      return graph_.add_constant(word, constant_from_reals(DType::f32, {}, {&number, 1}));
    }
    Shape numbers;
    for (const std::string& number : split(word.substr(1, word.size() - 2), ',')) {
      numbers.push_back(std::stoll(number));
    }
    return graph_.add_constant(word,
                               constant_from_ints(DType::i64, {std::ssize(numbers)}, numbers));
  }

  Graph graph_;
  std::map<std::string, ValueId> values_;
  int64_t seed_ = 1;
};

std::string term(const Graph& graph, const Uses& uses, ValueId value) {
  if (value == kAbsent) return "-";
  if (uses.producer[value] < 0) {
    const auto& reals = graph[value].facts.reals;
    if (graph[value].facts.ints) return concat(*graph[value].facts.ints);
    return reals && graph[value].facts.rank() == 0 ? concat(reals->at(0)) : graph[value].name;
  }
  const Node& node = graph.nodes[uses.producer[value]];
  if (node.def->is(kView)) return term(graph, uses, node.inputs[0]);
  if (graph[value].constant) return "c";
  std::string operands;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.def->input(i).shape_input) continue;
    operands += (operands.empty() ? "" : ",") + term(graph, uses, node.inputs[i]);
  }
  return concat(node.op, node.channels_last ? "'(" : "(", operands, ")");
}

}  // namespace

Graph parse(std::string_view text) { return Parser().parse(text); }

std::string formula(const Graph& graph) {
  const Uses uses(graph);
  std::string text;
  for (const ValueId output : graph.outputs) {
    text += (text.empty() ? "" : " ") + term(graph, uses, output);
  }
  return text;
}

std::string normalized(std::string_view text) {
  Graph graph = parse(text);
  normalize(graph);
  return formula(graph);
}

const Node& find(const Graph& graph, std::string_view op) {
  for (const Node& node : graph.nodes) {
    if (node.op == op) return node;
  }
  fail(BP_INVALID, "there is no ", op, " in ", formula(graph));
}

}  // namespace listing
