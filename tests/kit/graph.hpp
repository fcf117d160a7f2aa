// A graph in the plugin ABI's form, made by hand, with the services that matching needs.
#pragma once

#include <backplane/kit/tensor.hpp>

namespace kit {

namespace bp = backplane::plugin;
using Indices = std::vector<int32_t>;

class Graph {
 public:
  Graph() {
    host.size = sizeof host;
    host.fail = [](const bp_host*, bp_status status, const char*) { return status; };
    host.option = [](const bp_host*, const char*) -> const char* { return nullptr; };
    host.constant = [](const bp_call* call, int32_t value, const void** bytes) -> bp_status {
      *bytes = call->graph->values[value]->buffer;
      return BP_OK;
    };
    host.propose = [](const bp_call* call, const int32_t* nodes, size_t count, auto) -> bp_status {
      static_cast<Graph*>(call->core)->proposals.emplace_back(nodes, nodes + count);
      return BP_OK;
    };
  }

  /// With data, it is a constant.
  int32_t value(const bp::Shape& shape, bp_dtype dtype = BP_F32, void* data = nullptr) {
    values.push_back(keep(bp_value{sizeof(bp_value), dtype, data ? uint32_t{BP_VALUE_CONSTANT} : 0U,
                                   static_cast<int32_t>(shape.size()), keep(shape)->data(), nullptr,
                                   data, 0, 0}));
    return static_cast<int32_t>(values.size() - 1);
  }
  /// Returns `output`.
  int32_t node(const char* op, const Indices& inputs, int32_t output, const char* domain = "") {
    nodes.push_back(keep(bp_node{sizeof(bp_node), "", domain, op, 0, inputs.size(),
                                 keep(inputs)->data(), 1, keep(output), 0, nullptr}));
    return output;
  }
  /// Gives the last node an attribute: `text` unless that is null.
  void set(const char* name, const bp::Shape& ints, const char* text = nullptr) {
    bp_node& last = *nodes.back();
    std::vector all(last.attributes, last.attributes + last.num_attributes++);
    all.push_back(keep(bp_attribute{sizeof(bp_attribute), name,
                                    text ? BP_ATTR_STRINGS : BP_ATTR_INTS, text ? 1 : ints.size(),
                                    keep(ints)->data(), nullptr, keep(text), nullptr}));
    last.attributes = keep(all)->data();
  }
  /// For a plugin's instance, or else for the kit alone.
  const bp_call* call(void* instance = nullptr) {
    bp_call* call = keep(bp_call{});
    call->size = sizeof *call;
    call->graph =
        keep(bp_graph{sizeof(bp_graph), nodes.size(), nodes.data(), values.size(), values.data()});
    call->instance = instance ? instance : &instance_;
    call->core = this;
    return call;
  }

  bp_host host{};
  std::vector<bp_value*> values;
  std::vector<bp_node*> nodes;
  std::vector<Indices> proposals;

 private:
  template <class T>
  T* keep(const T& object) {
    return static_cast<T*>(kept_.emplace_back(std::make_shared<T>(object)).get());
  }

  std::vector<std::shared_ptr<void>> kept_;
  bp::detail::Instance instance_{bp::Host(&host), nullptr};
};

}  // namespace kit
