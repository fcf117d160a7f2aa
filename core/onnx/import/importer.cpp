#include "onnx/import/importer.hpp"

#include <algorithm>
#include <list>

#include "graph/op_table.hpp"
#include "onnx/import/functions.hpp"
#include "onnx/import/labels.hpp"
#include "onnx/import/missing.hpp"
#include "onnx/import/ports.hpp"
#include "onnx/lower/lowering.hpp"

namespace bp::onnx {
namespace {

/// Before this IR version, every initializer had to be listed as an input too.
constexpr int64_t kFirstIrWithDefaults = 4;

struct Scope;

/// An attribute, and the scope in which the names in its body are looked up.
struct Bound {
  const AttributeProto* attribute;
  const Scope* scope;
};
using Arguments = std::map<std::string_view, Bound>;

/// The names of a graph, or of one call of a function.
struct Scope {
  Draft* draft = nullptr;
  const Scope* outer = nullptr;  ///< Null for a function, which sees only its inputs.
  const Arguments* arguments = nullptr;
  int64_t opset = 0;
  size_t depth = 0;
  int32_t call = -1;   ///< The node of the file whose function this is part of.
  std::string prefix;  ///< For the names inside a function.
  std::unordered_map<std::string_view, ValueId> values;
  std::unordered_map<std::string_view, const TypeProto*> types;  ///< Filled for custom ops.
};

std::string qualified_op(const NodeProto& node) {
  return node.domain.empty() ? std::string(node.op) : concat(node.domain, "::", node.op);
}

/// The attributes that hold an op's bodies, in the order of Node::bodies.
Names body_names(const NodeProto& node) {
  if (!node.domain.empty()) return {};
  if (node.op == "If") return {"then_branch", "else_branch"};
  if (node.op == "Loop" || node.op == "Scan" || node.op == "SequenceMap") return {"body"};
  return {};
}

ConstantPtr constant_value(const Node& node) {
  if (node.attributes.size() != 1) fail(BP_INVALID, "it must have exactly one value");
  const auto& [name, value] = *node.attributes.begin();
  if (const auto* tensor = std::get_if<ConstantPtr>(&value)) return *tensor;
  if (name.starts_with("value_string")) fail(BP_UNSUPPORTED, "it holds strings");
  const auto ints = node.get_ints(name);
  const auto floats = node.get_floats(name);
  if (name == "value_ints") return constant_from_ints(DType::i64, {std::ssize(ints)}, ints);
  if (name == "value_int" && ints.size() == 1) return constant_from_ints(DType::i64, {}, ints);
  if (name == "value_floats") {
    return constant_from_bytes(DType::f32, {std::ssize(floats)}, floats.data());
  }
  if (name == "value_float" && floats.size() == 1) {
    return constant_from_bytes(DType::f32, {}, floats.data());
  }
  fail(BP_INVALID, "its attribute ", quote(name), " does not give a value");
}

/// An error that already says which node it is about.
struct Located : Error {
  using Error::Error;
};

class Importer {
 public:
  Importer(const ModelProto& file, int64_t opset)
      : file_(file), forced_opset_(opset), functions_(file), quota_(file.source.text().size()) {}

  /// `fed` is as `with_fed_inputs` takes it.
  Model run(std::span<const size_t> fed) {
    if (file_.opsets.empty() && forced_opset_ == 0) {
      fail(BP_INVALID, "it names no opset, so it may be cut off");
    }
    Scope scope;
    scope.draft = &main_;
    scope.opset = opset_of(file_.opsets, 0);
    const GraphProto& graph = file_.graph;
    if (graph.outputs.empty()) fail(BP_INVALID, "its graph has no outputs");
    add_initializers(graph, scope);
    add_model_inputs(fed, scope);
    add_nodes(graph, scope);
    main_.graph.outputs = outputs(graph, scope);
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      const LabelsPtr labels = labelled_.of(main_.graph.outputs[i]);
      const ValueInfo& output = graph.outputs[i];
      model_.outputs.push_back(labels ? labelled_port(output, labels) : port("output", output));
    }
    missing_.fail_if_any();
    model_.graph = std::move(main_.graph);
    model_.metadata = file_.metadata;
    return std::move(model_);
  }

 private:
  int64_t opset_of(const Opsets& opsets, int64_t absent) const {
    if (forced_opset_ != 0) return forced_opset_;
    const auto found = opsets.find("");
    if (found == opsets.end()) return absent;
    if (found->second < 1 || found->second > BP_OPSET) {
      fail(BP_UNSUPPORTED, "it uses opset ", found->second, ", and the known range is 1 to ",
           BP_OPSET, "; if its ops have not changed since, set the option opset=", BP_OPSET);
    }
    return found->second;
  }

  Port port(std::string_view role, const ValueInfo& info) {
    const std::string kind = foreign_kind(info.type);
    if (!kind.empty()) missing_.add(role, info.name, concat(" is ", kind));
    return declared_port(info);
  }

  void add_model_inputs(std::span<const size_t> fed, Scope& scope) {
    Symbols symbols;
    std::vector<ValueInfo> optional;
    for (const ValueInfo& input : file_.graph.inputs) {
      if (add_input(input, scope, &symbols)) {
        model_.inputs.push_back(port("input", input));
        if (input.type.element == 0 && foreign_kind(input.type).empty()) {
          fail(BP_INVALID, "input ", quote(input.name), " has no type");
        }
      } else if (file_.ir_version >= kFirstIrWithDefaults && foreign_kind(input.type).empty()) {
        const DType stored = scope.draft->graph[scope.values.at(input.name)].facts.dtype;
        optional.emplace_back(input).type.element = static_cast<int64_t>(stored);
      }
    }
    for (const size_t index : fed) {
      const ValueInfo& input = optional.at(index);
      const ValueId value = scope.values.at(input.name);
      Graph& graph = scope.draft->graph;
      graph[value] = {std::string(input.name), declared_facts(input.type, &symbols), nullptr};
      graph.inputs.push_back(value);
      model_.inputs.push_back(declared_port(input));
    }
    if (!fed.empty()) return;
    for (const ValueInfo& input : optional) model_.optional_inputs.push_back(declared_port(input));
  }

  std::string local_name(const Scope& scope, std::string_view name) {
    std::string text = concat(scope.prefix, name);
    quota_.add_text(text);
    return text;
  }

  void add_initializers(const GraphProto& graph, Scope& scope) {
    Graph& to = scope.draft->graph;
    for (const TensorProto& tensor : graph.initializers) {
      std::string name = local_name(scope, tensor.name);
      if (const auto strings =
              scope.draft == &main_ ? labelled_.add_constant(to, name, tensor) : std::nullopt) {
        scope.values[tensor.name] = *strings;
        continue;
      }
      if (!tensor.data) {
        missing_.add("constant", name, concat(" is a ", foreign_type_name(tensor.type), " tensor"));
      }
      scope.values[tensor.name] = tensor.data ? to.add_constant(std::move(name), tensor.data)
                                              : to.add_value(std::move(name));
    }
  }

  /// False for an input that has an initializer, which makes it a constant.
  bool add_input(const ValueInfo& input, Scope& scope, Symbols* symbols) {
    if (!input.name.empty() && scope.values.contains(input.name)) return false;
    Graph& graph = scope.draft->graph;
    const ValueId value =
        graph.add_value(local_name(scope, input.name), declared_facts(input.type, symbols));
    graph.inputs.push_back(scope.values[input.name] = value);
    return true;
  }

  /// Nothing for a name that no scope has.
  std::optional<ValueId> look_up(const Scope& scope, std::string_view name) {
    if (name.empty()) return kAbsent;
    for (const Scope* owner = &scope; owner != nullptr; owner = owner->outer) {
      const auto found = owner->values.find(name);
      if (found == owner->values.end()) continue;
      if (owner->draft == &main_ && scope.draft != &main_ && labelled_.of(found->second)) {
        missing_.add("value", name, " holds strings or maps, and a body reads it");
      }
      // A capture copies the name into each body on the way.
      if (owner->draft != scope.draft && found->second != kAbsent) {
        quota_.add_text(owner->draft->graph[found->second].name);
      }
      return scope.draft->reach(*owner->draft, found->second);
    }
    return std::nullopt;
  }

  ValueIds outputs(const GraphProto& graph, const Scope& scope) {
    quota_.add_items(graph.outputs.size());
    ValueIds values;
    for (const ValueInfo& output : graph.outputs) {
      values.push_back(look_up(scope, output.name).value_or(kAbsent));
      if (values.back() == kAbsent) {
        fail(BP_INVALID, "nothing produces the output ", quote(output.name));
      }
    }
    return values;
  }

  void add_nodes(const GraphProto& graph, Scope& scope) {
    check_nesting(scope.depth);
    quota_.add_nodes(graph.nodes.size());
    // The file's own names are claimed first, so that no made-up name can take one.
    std::vector<std::string> names(graph.nodes.size());
    for (const bool named : {true, false}) {
      for (size_t i = 0; i < names.size(); ++i) {
        const NodeProto& node = graph.nodes[i];
        if (node.name.empty() == named) continue;
        names[i] = names_.claim(named ? local_name(scope, node.name)
                                      : local_name(scope, concat(node.op, "_", i)));
      }
    }
    const auto first = static_cast<int32_t>(model_.nodes.size());
    for (size_t i = 0; scope.call < 0 && i < names.size(); ++i) {
      const NodeProto& node = graph.nodes[i];
      FileNode& entry = model_.nodes.emplace_back(FileNode{names[i], qualified_op(node), {}});
      for (const std::string_view output : node.outputs) {
        if (scope.depth == 0 && !output.empty()) entry.outputs.emplace_back(output);
      }
    }
    for (const size_t i : graph.order) {
      const int32_t origin = scope.call < 0 ? first + static_cast<int32_t>(i) : scope.call;
      add_node(graph, graph.nodes[i], names[i], origin, scope);
    }
  }

  /// Adds a node and binds its outputs, or notes why it is refused so that reading can go on.
  void add_node(const GraphProto& owner, const NodeProto& node, const std::string& name,
                int32_t origin, Scope& scope) {
    Graph& graph = scope.draft->graph;
    auto fresh = static_cast<ValueId>(graph.values.size());
    ValueIds results;
    try {
      results = translate(owner, node, name, origin, scope, fresh);
    } catch (const OverLimit&) {
      throw;
    } catch (const Located&) {
      throw;
    } catch (const Error& error) {
      const std::string_view cause = error.what();
      const std::string problem = concat(" (", printable(qualified_op(node)), "): ", cause);
      if (error.status() != BP_UNSUPPORTED) {
        const bool named = cause.find(quote(name)) != std::string_view::npos;
        throw Located(error.status(), named ? error.what() : concat("node ", quote(name), problem));
      }
      missing_.add("node", name, problem);
      for (size_t i = 0; i < node.outputs.size(); ++i) results.push_back(graph.add_value(""));
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      scope.values[node.outputs[i]] = results[i];
      if (results[i] >= fresh) graph[results[i]].name = local_name(scope, node.outputs[i]);
    }
  }

  /// Gives a value for each named output. Those from `fresh` on were made for this node.
  ValueIds translate(const GraphProto& owner, const NodeProto& proto, const std::string& name,
                     int32_t origin, Scope& scope, ValueId& fresh) {
    Node node;
    node.name = name;
    quota_.add_items(proto.inputs.size() + proto.outputs.size() + proto.attributes.size());
    for (const std::string_view input : proto.inputs) {
      const std::optional<ValueId> value = look_up(scope, input);
      if (!value) fail(BP_INVALID, "nothing produces its input ", quote(input));
      node.inputs.push_back(*value);
    }
    fresh = static_cast<ValueId>(scope.draft->graph.values.size());
    for (const std::string_view output : proto.outputs) {
      node.outputs.push_back(output.empty() ? kAbsent : 0);
    }
    Arguments arguments = bind_attributes(proto, scope);
    ValueIds results;
    if (const FunctionProto* function = functions_.find(proto)) {
      results = inline_call(*function, node, arguments, origin, scope);
    } else {
      add_bodies(proto, node, arguments, scope);
      copy_attributes(arguments, node);
      Lowerer builder(*scope.draft, names_, quota_, name, origin);
      node.op = qualified_op(proto);
      if (scope.draft != &main_ && own_labels(node)) {
        fail(BP_UNSUPPORTED, "it makes strings or maps in a body");
      }
      LabelsPtr labels = scope.draft == &main_ ? labelled_.follow(builder, node) : nullptr;
      results = lower(builder, owner, proto, node, scope);
      if (!results.empty()) labelled_.set(results[0], std::move(labels));
    }
    results.resize(proto.outputs.size(), kAbsent);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i] == kAbsent && !proto.outputs[i].empty()) {
        fail(BP_UNSUPPORTED, "its output ", i, " is not supported");
      }
    }
    return results;
  }

  ValueIds lower(Lowerer& builder, const GraphProto& owner, const NodeProto& proto, Node& node,
                 Scope& scope) {
    quota_.add_text(proto.op);
    quota_.add_text(proto.domain);
    if (!proto.domain.empty()) node.op = proto.op;
    const Contrib* contrib = proto.domain == "com.microsoft" ? find_contrib(proto.op) : nullptr;
    if (contrib != nullptr) return lower_contrib(*contrib, builder, node);
    ValueIds results;
    if (!proto.domain.empty()) {
      if (proto.domain != "backplane" || find_op(proto.op) == nullptr)
        node.op = qualified_op(proto);
      results = builder.add(std::move(node));
    } else if (scope.opset == 0) {
      fail(BP_INVALID, "the file names no opset for ONNX's own ops");
    } else if (proto.op == "Constant") {
      return {builder.constant(constant_value(node))};
    } else if (node.op == "Cast" && node.get_int("to") == kStringType) {
      fail(BP_UNSUPPORTED, "it makes strings");
    } else {
      results = lift(builder, node, scope.opset);
    }
    const Node& last = builder.graph().nodes.back();
    if (last.def == nullptr) declare_custom(last, owner, proto, scope);
    // skl2onnx declares f64 for an f64 input, though the op gives f32.
    if (last.op == "ai.onnx.ml::TreeEnsembleRegressor" && last.output(0) != kAbsent &&
        builder.graph()[results[0]].facts.dtype == DType::f64) {
      results[0] = builder.op("Cast", {results[0]}, {{"to", int{BP_F64}}});
    }
    return results;
  }

  /// A plugin's op may have no shape rule, so its outputs get the types that the file declares.
  void declare_custom(const Node& node, const GraphProto& owner, const NodeProto& proto,
                      Scope& scope) {
    missing_.note_custom(node.op);
    if (scope.types.empty()) {
      quota_.add_items(owner.value_info.size());
      for (const auto* list : {&owner.value_info, &owner.outputs}) {
        for (const ValueInfo& info : *list) {
          const TypeProto*& type = scope.types[info.name];
          if (type == nullptr || info.type.element != 0) type = &info.type;
        }
      }
    }
    for (size_t i = 0; i < std::min(node.outputs.size(), proto.outputs.size()); ++i) {
      const auto found = scope.types.find(proto.outputs[i]);
      if (node.outputs[i] == kAbsent || found == scope.types.end()) continue;
      scope.draft->graph[node.outputs[i]].facts = declared_facts(*found->second);
    }
  }

  /// Follows references to the enclosing function's attributes, and leaves out those not given.
  static Arguments bind_attributes(const NodeProto& node, const Scope& scope) {
    Arguments bound;
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.reference.empty()) {
        bound[attribute.name] = {&attribute, &scope};
      } else if (scope.arguments == nullptr) {
        fail(BP_INVALID, "its attribute ", quote(attribute.name), " refers to a function's");
      } else if (scope.arguments->contains(attribute.reference)) {
        bound[attribute.name] = scope.arguments->at(attribute.reference);
      }
    }
    return bound;
  }

  void copy_attributes(const Arguments& arguments, Node& node) {
    for (const auto& [name, bound] : arguments) {
      const AttributeProto& attribute = *bound.attribute;
      // ONNX reserves such names for tools' own notes.
      if (name.starts_with("__")) continue;
      if (attribute.foreign_type != 0) {
        fail(BP_UNSUPPORTED, "it holds a ", foreign_type_name(attribute.foreign_type), " tensor");
      }
      if (attribute.graph || attribute.unsupported) {
        fail(BP_UNSUPPORTED, "its attribute ", quote(name), " holds graphs, types or tensors");
      }
      quota_.add_text(name);
      node.attributes.emplace(name, attribute.value);
      quota_.add_values(node.get_ints(name).size() + node.get_floats(name).size());
      if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute.value)) {
        for (const std::string& text : *texts) quota_.add_value(text);
      }
    }
  }

  /// Takes the bodies out of `arguments`.
  void add_bodies(const NodeProto& proto, Node& node, Arguments& arguments, const Scope& scope) {
    ValueIds captures;
    std::list<Draft> drafts;
    for (const std::string_view name : body_names(proto)) {
      const auto bound = arguments.extract(name);
      if (!bound || !bound.mapped().attribute->graph) fail(BP_INVALID, "it has no ", name);
      const GraphProto& graph = *bound.mapped().attribute->graph;
      const Scope& outer = *bound.mapped().scope;
      Draft& draft = drafts.emplace_back(*scope.draft, captures);
      Scope inner{
          &draft, &outer, outer.arguments, outer.opset, scope.depth + 1, scope.call, scope.prefix,
          {},     {}};
      quota_.add_text(inner.prefix);
      add_initializers(graph, inner);
      for (const ValueInfo& input : graph.inputs) add_input(input, inner, nullptr);
      add_nodes(graph, inner);
      draft.graph.outputs = outputs(graph, inner);
      if (proto.op == "Loop" || proto.op == "Scan") note_body_shapes(graph, node);
      for (size_t i = 0; proto.op == "SequenceMap" && i < graph.outputs.size(); ++i) {
        // Its lowering starts from empty sequences, which need a dtype.
        const ValueId output = draft.graph.outputs[i];
        if (draft.facts(output).dtype != DType::unknown) continue;
        draft.graph[output].facts.dtype = declared_facts(graph.outputs[i].type).dtype;
      }
    }
    if (!drafts.empty() && proto.op == "Loop" && node.inputs.size() < 2) {
      node.inputs.resize(2, kAbsent);
    }
    for (Draft& draft : drafts) node.bodies.push_back(draft.finish_body());
    node.inputs.insert(node.inputs.end(), captures.begin(), captures.end());
    node.captures = captures.size();
  }

  ValueIds inline_call(const FunctionProto& function, const Node& call, Arguments& arguments,
                       int32_t origin, const Scope& caller) {
    const GraphProto& graph = function.graph;
    if (call.inputs.size() > graph.inputs.size() || call.outputs.size() > graph.outputs.size()) {
      fail(BP_INVALID, "it has more inputs or outputs than its function");
    }
    Scope scope{caller.draft,
                nullptr,
                &arguments,
                opset_of(function.opsets, caller.opset),
                caller.depth + 1,
                origin,
                call.name + "/",
                {},
                {}};
    quota_.add_items(function.defaults.size() + graph.inputs.size());
    for (const AttributeProto& fallback : function.defaults) {
      arguments.try_emplace(fallback.name, Bound{&fallback, &scope});
    }
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      scope.values[graph.inputs[i].name] = call.input(i);
    }
    add_nodes(graph, scope);
    return outputs(graph, scope);
  }

  const ModelProto& file_;
  int64_t forced_opset_;
  Functions functions_;
  Model model_;
  NodeNames names_;
  Quota quota_;
  Draft main_;
  LabelledValues labelled_{quota_};
  MissingPieces missing_;
};

}  // namespace

Model import_model(ModelProto file, int64_t opset) {
  Model model = Importer(file, opset).run({});
  if (model.optional_inputs.empty()) return model;
  model.import_fed = [kept = std::make_shared<const ModelProto>(std::move(file)), opset](
                         std::span<const size_t> fed) { return Importer(*kept, opset).run(fed); };
  return model;
}

}  // namespace bp::onnx
