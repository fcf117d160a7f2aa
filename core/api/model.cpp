#include "api/model.hpp"

#include <cstring>
#include <unordered_map>

#include "api/boundary.hpp"
#include "onnx/reader.hpp"

using bp::guard;
using bp::required;

bp_model::bp_model(bp::Model parsed) : model(std::make_shared<bp::Model>(std::move(parsed))) {
  for (const auto* ports : {&model->inputs, &model->outputs}) {
    for (const bp::Port& port : *ports) {
      auto& names = dim_names.emplace_back();
      for (const std::string& name : port.dim_names) names.push_back(name.c_str());
    }
  }
}

namespace {

bp_status describe(const bp_model* handle, bool output, size_t index, bp_port* result) {
  return guard([&] {
    const bp::Model& model = *required(handle, "model").model;
    const std::vector<bp::Port>& ports = output ? model.outputs : model.inputs;
    if (index >= ports.size())
      bp::fail(BP_INVALID, "the model has only ",
               bp::counted(ports.size(), output ? "output" : "input"));
    const bp::Port& port = ports[index];
    bp::fill_sized(result, {0, port.name.c_str(), static_cast<bp_dtype>(port.dtype),
                            port.shape ? static_cast<int32_t>(port.shape->size()) : -1,
                            port.shape ? port.shape->data() : nullptr,
                            handle->dim_names[index + (output ? model.inputs.size() : 0)].data()});
  });
}

bp::Model with_outputs(const bp::Model& model, std::span<const char* const> names) {
  std::unordered_map<std::string_view, bp::ValueId> values;
  std::unordered_map<std::string_view, const bp::Port*> ports;
  for (bp::ValueId id = 0; id < std::ssize(model.graph.values); ++id)
    values[model.graph[id].name] = id;
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    values[model.outputs[i].name] = model.graph.outputs[i];
    ports[model.outputs[i].name] = &model.outputs[i];
  }
  bp::Model selected = model;
  selected.outputs.clear();
  selected.graph.outputs.clear();
  for (const char* name : names) {
    const auto value = values.find(&required(name, "names[i]"));
    if (value == values.end()) bp::fail(BP_INVALID, "the model has no value ", bp::quote(name));
    selected.graph.outputs.push_back(value->second);
    selected.outputs.push_back(ports.contains(name) ? *ports[name]
                                                    : bp::Port{name, bp::DType::unknown, {}, {}});
  }
  return selected;
}

}  // namespace

bp_status bp_model_load(const char* path, const bp_option* options, size_t num_options,
                        bp_model** model) {
  return guard([&] {
    bp_model*& result = required(model, "model");
    result =
        new bp_model(bp::read_model(&required(path, "path"), bp::to_options(options, num_options)));
  });
}

bp_status bp_model_parse(const void* bytes, size_t size, const char* folder,
                         const bp_option* options, size_t num_options, bp_model** model) {
  return guard([&] {
    bp_model*& result = required(model, "model");
    const auto source = required(static_cast<const char*>(bytes), size, "bytes");
    const std::shared_ptr<void> copy = bp::allocate_aligned(size);
    std::copy(source.begin(), source.end(), static_cast<char*>(copy.get()));
    result = new bp_model(bp::parse_model({copy.get(), size, copy}, folder == nullptr ? "" : folder,
                                          bp::to_options(options, num_options)));
  });
}

bp_status bp_model_select(const bp_model* model, const char* const* names, size_t count,
                          bp_model** selected) {
  return guard([&] {
    bp_model*& result = required(selected, "selected");
    result = new bp_model(
        with_outputs(*required(model, "model").model, required(names, count, "names")));
  });
}

void bp_model_release(bp_model* model) { delete model; }

size_t bp_model_num_inputs(const bp_model* model) {
  return model == nullptr ? 0 : model->model->inputs.size();
}

size_t bp_model_num_outputs(const bp_model* model) {
  return model == nullptr ? 0 : model->model->outputs.size();
}

bp_status bp_model_input(const bp_model* model, size_t index, bp_port* port) {
  return describe(model, false, index, port);
}

bp_status bp_model_output(const bp_model* model, size_t index, bp_port* port) {
  return describe(model, true, index, port);
}
