#include "core/ops/notation.hpp"

#include "base/error.hpp"
#include "graph/infer.hpp"
#include "graph/op_table.hpp"

namespace notation {
namespace {

using namespace bp;

bool is_number(const std::string& word) {
  return word.find_first_not_of("-,0123456789") == std::string::npos;
}

Dims dims(std::string_view text) {
  static std::map<std::string, Dim> symbols;
  Dims found;
  for (const std::string& word : split(text, ',')) {
    found.push_back(is_number(word) ? Dim(std::stoll(word))
                                    : symbols.emplace(word, Dim::symbol(word)).first->second);
  }
  return found;
}

template <class T>
std::string listed(const std::vector<T>& items) {
  std::string text;
  for (const T& item : items) text += concat(text.empty() ? "" : ",", item);
  std::erase(text, ' ');
  return text;
}

}  // namespace

Facts facts(std::string_view text) {
  Facts facts;
  facts.sequence = text.starts_with("seq:");
  if (facts.sequence) text.remove_prefix(4);
  const size_t open = text.find('[');
  const size_t close = text.find(']');
  facts.dtype = dtype_from_name(text.substr(0, open)).value();
  if (open == std::string_view::npos) return facts;
  facts.shape = dims(text.substr(open + 1, close - open - 1));
  if (close + 1 == text.size()) return facts;
  const std::string_view elements = text.substr(close + 2);
  if (!contains(kFloats, facts.dtype)) {
    facts.ints = dims(elements);
    return facts;
  }
  facts.reals.emplace();
  for (const std::string& word : split(elements, ',')) facts.reals->push_back(std::stof(word));
  return facts;
}

std::string text(const Facts& facts) {
  return concat(facts.sequence ? "seq:" : "", facts.dtype,
                facts.shape ? "[" + listed(*facts.shape) + "]" : "",
                facts.ints ? "=" + listed(*facts.ints) : "",
                facts.reals ? "=" + listed(*facts.reals) : "");
}

Node node(std::string_view text) {
  const std::vector<std::string> words = split(text, ' ');
  Node node;
  node.name = "n";
  node.op = words[0];
  node.outputs.resize(1);
  for (const std::string& word : std::span(words).subspan(1)) {
    const std::string name = word.substr(0, word.find('='));
    const std::string value = word.substr(name.size() + 1);
    if (name == "outputs") {
      node.outputs.resize(std::stoul(value));
    } else if (name == "channels_last") {
      node.channels_last = true;
    } else if (is_number(value)) {
      Shape numbers;
      for (const Dim& number : dims(value)) numbers.push_back(number.value());
      node.attributes[name] = numbers;
    } else {
      node.attributes[name] = std::vector{value};
    }
  }
  return node;
}

std::string infer(std::string_view node, std::string_view inputs) {
  Graph graph;
  Node& made = graph.nodes.emplace_back(notation::node(node));
  for (const std::string& word : split(inputs, ' ')) {
    made.inputs.push_back(word == "-" ? kAbsent : graph.add_value("x", facts(word)));
  }
  for (ValueId& output : made.outputs) output = graph.add_value("y");
  try {
    complete(made);
    infer_graph(graph);
  } catch (const Error& error) {
    return error.what();
  }
  std::string result;
  for (const ValueId id : made.outputs)
    result += (result.empty() ? "" : " ") + text(graph[id].facts);
  return result;
}

}  // namespace notation
