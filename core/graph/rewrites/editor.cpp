#include "graph/rewrites/editor.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

/// Sources are searched in turn, so their number is capped. Real models have a few dozen.
constexpr size_t kMaxSources = 256;

template <class T>
void add_bytes(std::string& key, const std::vector<T>& items) {
  key += std::to_string(items.size()) + ':';
  if (items.empty()) return;
  key.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T));
}

std::string key_of(const Constant& data) {
  std::string key = name(data.dtype);
  add_bytes(key, data.shape);
  const Bytes bytes = data.load();
  return bytes.size == 0 ? key : key.append(static_cast<const char*>(bytes.data), bytes.size);
}

/// Equal for nodes that compute the same outputs.
std::string key_of(const Node& node) {
  std::string key = node.op + (node.channels_last ? '<' : '>');
  add_bytes(key, node.inputs);
  for (const ValueId output : node.outputs) key += output == kAbsent ? '-' : '+';
  for (const auto& [attribute, value] : node.attributes) {
    key += attribute + '=';
    if (const auto* ints = std::get_if<Shape>(&value)) add_bytes(key, *ints);
    if (const auto* floats = std::get_if<std::vector<float>>(&value)) add_bytes(key, *floats);
    if (const auto* data = std::get_if<ConstantPtr>(&value)) key += std::to_string((*data)->id);
    if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
      for (const std::string& text : *texts) key += std::to_string(text.size()) + ':' + text;
    }
    key += ';';
  }
  return key;
}

bool all_constant(const Graph& graph, const ValueIds& values) {
  return std::ranges::all_of(values, [&](ValueId v) { return v == kAbsent || graph[v].constant; });
}

/// A replacement that the op table refuses is no match.
bool attempt(const Editor::Rule& rule, Editor& editor, const Node& node) {
  try {
    return rule(editor, node);
  } catch (const Error& error) {
    if (error.status() != BP_INVALID) throw;
    return false;
  }
}

}  // namespace

Editor::Editor(Graph& graph, const CustomRule& custom) : Builder(graph), custom_(custom) {
  insert(std::exchange(graph.nodes, {}));
  stale_ = false;
  for (const ValueId output : graph.outputs) ++state(output).readers;
  for (const ValueId input : graph.inputs) note_sources(input);
}

void Editor::sweep(Graph& graph, const Rule& rule, const CustomRule& custom) {
  Editor editor(graph, custom);
  while (!editor.pending_.empty()) {
    Node node = std::move(editor.pending_.back());
    editor.pending_.pop_back();
    editor.visit(std::move(node), rule);
  }
  editor.finish();
}

void Editor::insert(std::vector<Node> nodes) {
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (const ValueId input : node->inputs) {
      if (input != kAbsent) ++state(input).readers;
    }
    pending_.push_back(std::move(*node));
  }
  stale_ = true;
}

void Editor::visit(Node node, const Rule& rule) {
  for (ValueId& input : node.inputs) input = resolve(input);
  if (stale_ || (all_constant(graph(), node.inputs) && !all_constant(graph(), node.outputs))) {
    infer_outputs(graph(), node, custom_);
  }
  current_ = &node;
  stem_ = node.name;
  first_new_value_ = static_cast<ValueId>(graph().values.size());
  if (!attempt(rule, *this, node)) {
    successor_ = find_duplicate(node);
    if (successor_ < 0) {
      keep(std::move(node));
      return;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      redirect(node.outputs[i], entries_[successor_].node.outputs[i]);
    }
  }
  for (const ValueId input : node.inputs) {
    if (input != kAbsent) --state(input).readers;
  }
  entries_.push_back({std::move(node), successor_});
}

ValueIds Editor::place(Node node) {
  infer_outputs(graph(), node, custom_);
  if (const int32_t duplicate = find_duplicate(node); duplicate >= 0)
    return entries_[duplicate].node.outputs;
  for (const ValueId input : node.inputs) {
    if (input != kAbsent) ++state(input).readers;
  }
  keep(std::move(node));
  return entries_.back().node.outputs;
}

/// An earlier node that is equal to this one. Without one, this node must be kept next.
int32_t Editor::find_duplicate(const Node& node) {
  if (node.def == nullptr || node.def->is(kRandom | kControl)) return -1;
  const auto next = static_cast<int32_t>(entries_.size());
  const auto [found, is_new] = nodes_by_key_.try_emplace(key_of(node), next);
  return is_new ? -1 : found->second;
}

void Editor::keep(Node node) {
  for (const ValueId output : node.outputs) {
    if (output == kAbsent) continue;
    state(output).producer = static_cast<int32_t>(entries_.size());
    note_sources(output);
  }
  entries_.push_back({std::move(node)});
}

Editor::State& Editor::state(ValueId value) {
  if (value >= std::ssize(states_)) states_.resize(graph().values.size());
  return states_[value];
}

ValueId Editor::resolve(ValueId value) {
  if (value == kAbsent) return value;
  while (state(value).alias != kAbsent) value = state(value).alias;
  return intern(value);
}

/// The first small stored constant that is equal to the value, or else the value.
ValueId Editor::intern(ValueId value) {
  const Value& stored = graph()[value];
  if (!stored.data || !stored.facts.evaluated()) return value;
  if (!std::exchange(state(value).interned, true)) {
    const ValueId first = constants_by_key_.try_emplace(key_of(*stored.data), value).first->second;
    if (first != value) state(value).alias = first;
  }
  return state(value).alias == kAbsent ? value : state(value).alias;
}

ValueId Editor::constant(ConstantPtr data) {
  if (const auto found = constants_by_key_.find(key_of(*data)); found != constants_by_key_.end()) {
    return found->second;
  }
  return intern(Builder::constant(std::move(data)));
}

const Node* Editor::producer(ValueId value, std::string_view op) const {
  if (position(value) < 0) return nullptr;
  const Node& node = entries_[position(value)].node;
  return op.empty() || node.op == op ? &node : nullptr;
}

int32_t Editor::readers(ValueId value) const {
  return value < std::ssize(states_) ? states_[value].readers : 0;
}

int32_t Editor::position(ValueId value) const {
  return value != kAbsent && value < std::ssize(states_) ? states_[value].producer : -1;
}

ConstantReader Editor::constants() const {
  return {graph(), [this](ValueId value) { return producer(value); }};
}

void Editor::hand_over(ValueId value, ValueId worker) {
  entries_[position(value)].successor = position(worker);
}

void Editor::redirect(ValueId value, ValueId with) {
  if (value == kAbsent || value == with) return;
  state(with).readers += readers(value);
  state(value).alias = with;
  if (with < first_new_value_) return;
  // A new value stands in for the old one: it takes its name, and the symbols that later facts use.
  Value& fresh = graph()[with];
  const Value& old = graph()[value];
  fresh.name = old.name;
  if (old.facts.shape && !fresh.facts.fixed_shape()) fresh.facts.shape = old.facts.shape;
  note_sources(with);
}

bool Editor::replace(ValueId with, ValueId worker) { return replace(ValueIds{with}, worker); }

bool Editor::replace(const ValueIds& with, ValueId worker) {
  for (size_t i = 0; i < with.size(); ++i) redirect(current_->output(i), with[i]);
  successor_ = position(worker);
  return true;
}

void Editor::note_sources(ValueId value) {
  const Facts& facts = graph()[value].facts;
  if (!facts.shape || facts.sequence || facts.optional) return;
  const auto note = [&](const Dims& extents, bool are_elements) {
    for (int64_t i = 0; i < std::ssize(extents) && sources_.size() < kMaxSources; ++i) {
      if (extents[i].is_constant() || find_source(extents[i]) != nullptr) continue;
      sources_.push_back({extents[i], value, i, are_elements});
    }
  };
  note(*facts.shape, false);
  if (facts.ints && facts.dtype == DType::i64 && facts.rank() <= 1) note(*facts.ints, true);
}

const Editor::Source* Editor::find_source(const Dim& extent) const {
  for (const Source& source : sources_) {
    if (source.extent == extent) return &source;
  }
  return nullptr;
}

ValueId Editor::shape(const Dims& extents) {
  Shape known;
  for (const Dim& dim : extents) {
    if (!dim.is_constant() && find_source(dim) == nullptr) return kAbsent;
  }
  ValueIds pieces;
  for (const Dim& dim : extents) {
    if (dim.is_constant()) {
      known.push_back(dim.value());
      continue;
    }
    if (!known.empty()) pieces.push_back(list(std::exchange(known, {})));
    const auto [_, value, index, is_element] = *find_source(dim);
    if (!is_element) {
      pieces.push_back(op("Shape", {value}, {{"start", index}, {"end", index + 1}}));
    } else if (rank(value) == 0) {
      pieces.push_back(unsqueeze(value, {0}));
    } else {
      pieces.push_back(dims(value)[0] == 1 ? value : slice(value, 0, index, index + 1));
    }
  }
  if (!known.empty() || pieces.empty()) pieces.push_back(list(known));
  return concatenate(pieces);
}

void Editor::pass_on_origins(const std::vector<bool>& live) {
  const auto count = static_cast<int32_t>(entries_.size());
  for (int32_t index = count - 1; index >= 0; --index) {
    const Entry& entry = entries_[index];
    if (live[index] || entry.successor < 0) continue;
    for (const ValueId input : entry.node.inputs) {
      // Constants and shape arithmetic are no part of the work that was taken over.
      if (input == kAbsent || graph()[input].constant || graph()[input].facts.evaluated()) continue;
      const int32_t from = state(input).producer;
      if (from >= 0 && entries_[from].successor < 0) entries_[from].successor = entry.successor;
    }
  }
  for (int32_t index = 0; index < count; ++index) {
    if (live[index]) continue;
    int32_t successor = entries_[index].successor;
    while (successor >= 0 && !live[successor]) successor = entries_[successor].successor;
    for (int32_t step = index; step >= 0 && !live[step];) {
      step = std::exchange(entries_[step].successor, successor);
    }
    if (successor < 0) continue;
    const auto& from = entries_[index].node.origins;
    auto& to = entries_[successor].node.origins;
    to.insert(to.end(), from.begin(), from.end());
  }
}

void Editor::finish() {
  std::vector<bool> live(entries_.size());
  const auto need = [&](ValueId value) {
    if (value != kAbsent && state(value).producer >= 0) live[state(value).producer] = true;
  };
  for (ValueId& output : graph().outputs) need(output = resolve(output));
  for (size_t index = entries_.size(); index-- > 0;) {
    if (live[index]) std::ranges::for_each(entries_[index].node.inputs, need);
  }
  pass_on_origins(live);
  for (size_t index = 0; index < entries_.size(); ++index) {
    if (live[index]) graph().nodes.push_back(std::move(entries_[index].node));
  }
}

}  // namespace bp
