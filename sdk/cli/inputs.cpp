#include "inputs.hpp"

#include <backplane/compile.h>

#include <cctype>
#include <charconv>
#include <map>
#include <random>
#include <set>

#include "output.hpp"
#include "tooling/elements.hpp"

namespace backplane::cli {
namespace {

constexpr size_t kNamesShown = 5;
constexpr int64_t kDefaultLength = 128;
constexpr int64_t kDefaultImageSize = 224;
constexpr int64_t kDefaultChannels = 3;
constexpr int64_t kLargestSize = INT64_MAX / 2;
constexpr int kLargestTokenId = 9;  // Below the size of any vocabulary.

using Ports = std::vector<Port>;
/// By input, or for the sizes of dimensions, by their names.
using Shapes = std::map<std::string, Shape>;

/// What the inputs that were given say about those to generate.
struct Sizes {
  std::map<std::string, int64_t> by_name;
  int64_t length = kDefaultLength;  ///< Of the new tokens.
  int64_t past_length = 0;
};

std::string list_names(const Ports& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(quote(port.name));
  return names.empty() ? "none" : join(names, kNamesShown);
}

/// Splits NAME=VALUE. Either side may hold '=', so the longest name that the model has wins.
std::pair<const Port*, std::string> split_flag(const Ports& ports, const std::string& flag) {
  const Port* best = nullptr;
  for (const Port& port : ports) {
    const bool longer = best == nullptr || port.name.size() > best->name.size();
    if (longer && flag.starts_with(port.name + "=")) best = &port;
  }
  if (best == nullptr) {
    throw std::runtime_error("the model has no input " + quote(flag.substr(0, flag.find('='))) +
                             "; its inputs are " + list_names(ports));
  }
  return {best, flag.substr(best->name.size() + 1)};
}

Inputs load_files(const Model& model, const std::vector<std::string>& flags) {
  Ports ports = model.inputs();
  for (Port& port : model.optional_inputs()) ports.push_back(std::move(port));
  Inputs inputs;
  std::set<const Port*> seen;
  for (const std::string& flag : flags) {
    const auto [port, path] = split_flag(ports, flag);
    if (!seen.insert(port).second)
      throw UsageError("--input names " + quote(port->name) + " twice");
    inputs.emplace_back(port->name, Tensor::load(path));
  }
  return inputs;
}

Ports missing_ports(Ports ports, const Inputs& inputs) {
  std::set<std::string> given;
  for (const auto& input : inputs) given.insert(input.first);
  std::erase_if(ports, [&](const Port& port) { return given.contains(port.name); });
  return ports;
}

/// "1x128"; nothing at all is a scalar.
Shape parse_shape(const std::string& text) {
  Shape shape;
  const char* end = text.data() + text.size();
  for (const char* next = text.data(); next != end;) {
    const bool separated = shape.empty() || *next++ == 'x';
    const auto [stop, error] = std::from_chars(next, end, shape.emplace_back());
    if (!separated || error != std::errc{} || shape.back() < 0 || shape.back() > kLargestSize) {
      throw UsageError("--shape takes sizes such as 1x128, not " + quote(text));
    }
    next = stop;
  }
  return shape;
}

bool mentions(std::string name, const char* word) {
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter & 0xFF));
  return name.find(word) != std::string::npos;
}

bool is_cache(const Port& port) {
  return mentions(port.name, "past") || mentions(port.name, "cache");
}

void learn_sizes(const Port& port, const Shape& shape, Sizes& sizes) {
  if (shape.size() != port.shape.size()) return;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    sizes.by_name.emplace(port.dim_names[axis], shape[axis]);
    if (axis == 0 || port.shape[axis] >= 0) continue;
    if (is_cache(port)) {
      sizes.past_length = shape[axis];
    } else if (shape.size() == 2 && !mentions(port.name, "mask")) {
      sizes.length = shape[axis];
    }
  }
}

/// One sentence or image. A mask covers the cached tokens and the new ones.
int64_t default_size(const Port& port, size_t axis, const Sizes& sizes) {
  const std::string& name = port.dim_names[axis];
  if (axis == 0 && (port.shape.size() > 1 || mentions(name, "batch"))) return 1;
  if (is_cache(port)) return sizes.past_length;
  if (port.shape.size() != 4 || !is_float(port.dtype)) {
    return sizes.length + (mentions(port.name, "mask") ? sizes.past_length : 0);
  }
  const bool channels = mentions(name, "channel") || (axis == 1 && port.shape[3] < 0);
  return channels ? kDefaultChannels : kDefaultImageSize;
}

/// Dimensions that share a name get one size, which `sizes` keeps.
Shape default_shape(const Port& port, Sizes& sizes) {
  if (!port.has_shape) {
    throw std::runtime_error("the model gives no shape for " + quote(port.name) +
                             "; pass --shape or --input for it");
  }
  Shape shape = port.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    shape[axis] = default_size(port, axis, sizes);
    const std::string& name = port.dim_names[axis];
    if (!name.empty()) shape[axis] = sizes.by_name.emplace(name, shape[axis]).first->second;
  }
  return shape;
}

/// Values that are valid for an input of this name, by the exporters' conventions.
Tensor generate(const Port& port, const Shape& shape, std::mt19937& random) {
  Tensor::empty(port.dtype, shape);  // Refuses an absurd size before anything is filled.
  std::vector<double> values(element_count(shape));
  const auto fill = [&](const auto& next) { std::generate(values.begin(), values.end(), next); };
  if (mentions(port.name, "mask")) {
    fill([] { return 1; });
  } else if (is_float(port.dtype)) {
    fill([&] { return std::uniform_real_distribution<double>(-1, 1)(random); });
  } else if (mentions(port.name, "position") && !shape.empty()) {
    fill([&, i = int64_t{0}]() mutable { return i++ % shape.back(); });
  } else if (mentions(port.name, "len")) {
    fill([] { return 1; });
  } else if (port.dtype != DType::boolean && !mentions(port.name, "type") &&
             !mentions(port.name, "segment")) {
    fill([&] { return 1 + (random() % kLargestTokenId); });
  }
  return make_tensor(port.dtype, shape, values);
}

/// The shapes that the flags settle, by input.
Shapes given_shapes(const Ports& ports, const Inputs& inputs,
                    const std::vector<std::string>& flags) {
  Shapes shapes;
  for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
  for (const std::string& flag : flags) {
    const auto [port, text] = split_flag(ports, flag);
    if (!shapes.emplace(port->name, parse_shape(text)).second) {
      throw UsageError("the shape of " + quote(port->name) + " is given twice");
    }
  }
  return shapes;
}

Sizes given_sizes(const Ports& ports, const Shapes& shapes) {
  Sizes sizes;
  for (const Port& port : ports) {
    const auto given = shapes.find(port.name);
    if (given != shapes.end()) learn_sizes(port, given->second, sizes);
  }
  return sizes;
}

/// What the options `dim.NAME` offer.
Shapes offered_sizes(const Program& program) {
  Shapes offered;
  for (const Port& port : program.model().inputs()) {
    for (const std::string& name : port.dim_names) {
      const int64_t* sizes = nullptr;
      size_t count = 0;
      detail::check(bp_program_dim_sizes(program.get(), name.c_str(), &sizes, &count));
      if (count > 0) offered[name].assign(sizes, sizes + count);
    }
  }
  return offered;
}

/// Adds the inputs that are missing.
void generate_rest(const Ports& ports, const Shapes& shapes, Sizes sizes, Inputs& inputs) {
  std::mt19937 random;
  std::vector<std::string> made;
  for (const Port& port : missing_ports(ports, inputs)) {
    const auto given = shapes.find(port.name);
    const Shape shape = given == shapes.end() ? default_shape(port, sizes) : given->second;
    inputs.emplace_back(port.name, generate(port, shape, random));
    made.push_back(printable(port.name) + " " + type_text(inputs.back().second));
  }
  if (!made.empty()) remark("Generated " + join(made, kNamesShown));
}

std::vector<std::string> free_dims(const Ports& ports, const Shapes& shapes, const Sizes& sizes,
                                   const Shapes& offered) {
  std::vector<std::string> free;
  std::set<std::string> seen;
  for (const Port& port : ports) {
    if (shapes.contains(port.name)) continue;
    if (!port.has_shape) free.push_back("the shape of " + quote(port.name));
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      const std::string& name = port.dim_names[axis];
      if (port.shape[axis] >= 0 || offered.contains(name)) continue;
      if (name.empty()) {
        free.push_back(concat("axis ", axis, " of ", quote(port.name)));
      } else if (!sizes.by_name.contains(name) && seen.insert(name).second) {
        free.push_back(quote(name));
      }
    }
  }
  return free;
}

/// Gives a dimension another of its sizes. A shape with a size that is not on offer keeps it, for
/// the run to refuse.
void resize(const Ports& ports, const Shapes::value_type& dim, int64_t size, Shapes& shapes) {
  for (const Port& port : ports) {
    const auto given = shapes.find(port.name);
    if (given == shapes.end() || given->second.size() != port.dim_names.size()) continue;
    for (size_t axis = 0; axis < port.dim_names.size(); ++axis) {
      int64_t& extent = given->second[axis];
      if (port.dim_names[axis] == dim.first && std::ranges::count(dim.second, extent) > 0)
        extent = size;
    }
  }
}

}  // namespace

Inputs load_inputs(const Model& model, const Arguments& arguments) {
  Inputs inputs = load_files(model, arguments.inputs);
  const Ports missing = missing_ports(model.inputs(), inputs);
  if (!missing.empty()) {
    throw std::runtime_error("missing input: " + list_names(missing) +
                             "; pass each as --input NAME=FILE");
  }
  return inputs;
}

Inputs load_or_generate_inputs(const Program& program, const Arguments& arguments) {
  const Ports ports = program.model().inputs();
  Inputs inputs = load_files(program.model(), arguments.inputs);
  const Shapes shapes = given_shapes(ports, inputs, arguments.shapes);
  Sizes sizes = given_sizes(ports, shapes);
  for (const auto& [name, offered] : offered_sizes(program))
    sizes.by_name.emplace(name, offered[0]);
  generate_rest(ports, shapes, std::move(sizes), inputs);
  return inputs;
}

std::vector<std::string> each_known_inputs(const Program& program, const Arguments& arguments,
                                           const std::function<void(const Inputs&)>& visit) {
  const Ports ports = program.model().inputs();
  const Inputs files = load_files(program.model(), arguments.inputs);
  Shapes shapes = given_shapes(ports, files, arguments.shapes);
  Sizes sizes = given_sizes(ports, shapes);
  Shapes offered = offered_sizes(program);
  // A file has the one size that it has.
  const Sizes of_files = given_sizes(ports, given_shapes(ports, files, {}));
  std::erase_if(offered, [&](const auto& dim) { return of_files.by_name.contains(dim.first); });
  std::vector<std::string> free = free_dims(ports, shapes, sizes, offered);
  size_t combinations = free.empty() ? 1 : 0;
  for (const auto& dim : offered) combinations *= dim.second.size();
  for (size_t combination = 0; combination < combinations; ++combination) {
    size_t rest = combination;
    for (const auto& dim : offered) {
      const int64_t size = dim.second[rest % dim.second.size()];
      rest /= dim.second.size();
      sizes.by_name[dim.first] = size;
      resize(ports, dim, size, shapes);
    }
    Inputs inputs = files;
    generate_rest(ports, shapes, sizes, inputs);
    visit(inputs);
  }
  return free;
}

}  // namespace backplane::cli
