#include "api/model.hpp"

#include <backplane/graph.h>
#include <backplane/labels.h>

#include "api/boundary.hpp"
#include "onnx/reader.hpp"

using bp::guard;
using bp::required;

bp_model::bp_model(bp::Model parsed) : model(std::make_shared<bp::Model>(std::move(parsed))) {
  for (const auto* ports : {&model->inputs, &model->outputs, &model->optional_inputs}) {
    for (const bp::Port& port : *ports) {
      auto& names = dim_names[&port];
      for (const std::string& name : port.dim_names) names.push_back(name.c_str());
      if (!port.labels || labels.contains(port.labels.get())) continue;
      auto& strings = labels[port.labels.get()];
      for (const std::string& label : port.labels->strings) strings.push_back(label.c_str());
    }
  }
  if (!model->metadata) return;
  for (const auto& [key, value] : model->metadata->properties) {
    properties.push_back({key.c_str(), value.c_str()});
  }
}

namespace {

using PortList = std::vector<bp::Port> bp::Model::*;

const bp::Port& port_at(const bp_model* handle, PortList list, const char* kind, size_t index) {
  const std::vector<bp::Port>& ports = (*required(handle, "model").model).*list;
  if (index >= ports.size())
    bp::fail(BP_INVALID, "the model has only ", bp::counted(ports.size(), kind));
  return ports[index];
}

bp_status describe(const bp_model* handle, PortList list, const char* kind, size_t index,
                   bp_port* result) {
  return guard([&] {
    const bp::Port& port = port_at(handle, list, kind, index);
    bp::fill_sized(result,
                   {0, port.name.c_str(), static_cast<bp_dtype>(port.dtype),
                    port.shape ? static_cast<int32_t>(port.shape->size()) : -1,
                    port.shape ? port.shape->data() : nullptr, handle->dim_names.at(&port).data()});
  });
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
    std::vector<std::string_view> list;
    for (const char* name : required(names, count, "names"))
      list.emplace_back(&required(name, "names[i]"));
    result = new bp_model(bp::with_outputs(required(model, "model").model, list));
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
  return describe(model, &bp::Model::inputs, "input", index, port);
}

bp_status bp_model_output(const bp_model* model, size_t index, bp_port* port) {
  return describe(model, &bp::Model::outputs, "output", index, port);
}

bp_status bp_model_output_labels(const bp_model* model, size_t index, bp_labels* labels) {
  return guard([&] {
    bp_labels result{};
    if (const auto& own = port_at(model, &bp::Model::outputs, "output", index).labels) {
      result.kind = own->of_columns ? BP_LABELS_COLUMNS : BP_LABELS_ELEMENTS;
      result.count = own->strings.size() + own->ints.size();
      if (!own->strings.empty()) result.strings = model->labels.at(own.get()).data();
      if (!own->ints.empty()) result.ints = own->ints.data();
    }
    bp::fill_sized(labels, result);
  });
}

size_t bp_model_num_optional_inputs(const bp_model* model) {
  return model == nullptr ? 0 : model->model->optional_inputs.size();
}

bp_status bp_model_optional_input(const bp_model* model, size_t index, bp_port* port) {
  return describe(model, &bp::Model::optional_inputs, "optional input", index, port);
}

bp_status bp_model_get_info(const bp_model* model, bp_model_info* info) {
  return guard([&] {
    static const bp::Metadata none;
    const auto& own = required(model, "model").model->metadata;
    const bp::Metadata& data = own ? *own : none;
    bp::fill_sized(
        info, {0, data.producer.c_str(), data.producer_version.c_str(), data.domain.c_str(),
               data.description.c_str(), data.graph_name.c_str(), data.graph_description.c_str(),
               data.version, model->properties.size(), model->properties.data()});
  });
}
