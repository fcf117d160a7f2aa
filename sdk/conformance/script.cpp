#include "script.hpp"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <set>

#include "model_builder.hpp"
#include "tooling/elements.hpp"

namespace backplane::conformance {
namespace {

constexpr double kFloatSpread = 2;
constexpr double kIntegerSpread = 9;

bool is_symbol(const std::string& dim) { return dim == "B" || dim == "N" || dim == "M"; }

Shape shape_in_round(const std::vector<std::string>& dims, size_t round) {
  constexpr int64_t kB[Script::kRounds] = {2, 1, 3, 2, 2};
  constexpr int64_t kN[Script::kRounds] = {5, 1, 33, 5, 5};
  constexpr int64_t kM[Script::kRounds] = {7, 18, 4, 7, 7};
  Shape shape;
  for (const std::string& dim : dims) {
    const int64_t* sizes = dim == "B" ? kB : dim == "N" ? kN : kM;
    shape.push_back(is_symbol(dim) ? sizes[round % Script::kRounds] : std::stoll(dim));
  }
  return shape;
}

bool is_number(const std::string& word) {
  char* end = nullptr;
  std::strtod(word.c_str(), &end);
  return *end == '\0';
}

bool is_integer(const std::string& word) {
  return word.find_first_not_of("-0123456789") == std::string::npos;
}

template <class Number>
std::vector<Number> numbers(const std::vector<std::string>& words) {
  std::vector<Number> list;
  for (const std::string& word : words) list.push_back(static_cast<Number>(std::stold(word)));
  return list;
}

}  // namespace

class Script::Parser {
 public:
  Parser(Script& script, const std::string& text) : script_(script), text_(text) {}

  std::string model() {
    do {
      step();
    } while (take(";"));
    if (at_ != text_.size()) malformed();
    for (const std::string& name : results_) {
      if (read_.contains(name) && !forced_.contains(name)) continue;
      graph_.output(name);
      script_.defined_.push_back(name[0] != '?');
    }
    return graph_.model();
  }

 private:
  using Words = std::vector<std::string>;

  [[noreturn]] void malformed() const {
    throw std::logic_error("the case is malformed at '" + text_.substr(at_, 20) + "'");
  }

  bool take(const char* token) {
    while (text_[at_] == ' ') ++at_;
    if (text_.compare(at_, std::strlen(token), token) != 0) return false;
    at_ += std::strlen(token);
    return true;
  }

  void expect(const char* token) {
    if (!take(token)) malformed();
  }

  std::string word(const char* stops = " ,;:=~()[]{}") {
    take("");
    const size_t start = at_;
    at_ = std::min(text_.find_first_of(stops, at_), text_.size());
    if (at_ == start) malformed();
    return text_.substr(start, at_ - start);
  }

  Words words_until(const char* close) {
    Words words;
    while (!take(close)) {
      if (!words.empty()) expect(",");
      words.push_back(word());
    }
    return words;
  }

  bool at_tensor() {
    const size_t start = at_;
    const bool found =
        take("const ") || (!take("[") && !take("{") && dtype_named(word()) && take("["));
    at_ = start;
    return found;
  }

  TensorSpec tensor_spec() {
    TensorSpec spec;
    const auto dtype = dtype_named(word());
    if (!dtype || !take("[")) malformed();
    spec.dtype = *dtype;
    spec.dims = words_until("]");
    spec.high = is_float(spec.dtype) ? kFloatSpread : kIntegerSpread;
    spec.low = -spec.high;
    if (take("~")) {
      spec.low = std::stod(word());
      expect(":");
      spec.high = std::stod(word());
    } else if (take("={")) {
      spec.cycle = numbers<double>(words_until("}"));
    } else if (take("@{")) {
      spec.by_round = numbers<double>(words_until("}"));
    }
    return spec;
  }

  builder::Constant constant() {
    const TensorSpec spec = tensor_spec();
    const Shape shape = shape_in_round(spec.dims, 0);
    return {static_cast<bp_dtype>(spec.dtype), shape,
            pack(spec.dtype, script_.values(spec, element_count(shape)))};
  }

  std::string tensor(const std::string& name) {
    if (take("const ")) return graph_.constant(constant(), name);
    TensorSpec& spec = script_.inputs_.emplace_back(tensor_spec());
    spec.name = name.empty() ? "input" + std::to_string(script_.inputs_.size() - 1) : name;
    std::vector<builder::Dim> dims;
    for (const std::string& dim : spec.dims) {
      dims.push_back(is_symbol(dim) ? builder::Dim(dim.c_str()) : builder::Dim(std::stoi(dim)));
      script_.changes_shape_ |= is_symbol(dim);
    }
    return graph_.input(spec.name, static_cast<bp_dtype>(spec.dtype), dims);
  }

  std::string operand() {
    if (take("{")) return graph_.ints(numbers<int64_t>(words_until("}")));
    if (at_tensor()) return tensor("");
    const std::string name = word();
    if (name == "_") return "";
    return *read_.insert(name == "$" ? previous_ : name).first;
  }

  builder::Attribute attribute() {
    const std::string key = word();
    expect("=");
    if (take("[")) {
      const Words items = words_until("]");
      if (std::ranges::all_of(items, is_integer)) return {key, numbers<int64_t>(items)};
      if (std::ranges::all_of(items, is_number)) return {key, numbers<float>(items)};
      return {key, items};
    }
    if (at_tensor()) return {key, constant()};
    const std::string value = word(" ;");
    if (const auto dtype = dtype_named(value)) return {key, static_cast<int>(*dtype)};
    if (is_integer(value)) return {key, std::stoi(value)};
    if (is_number(value)) return {key, std::stod(value)};
    return {key, value.c_str()};
  }

  /// The names before '=', or none.
  Words result_names() {
    Words names;
    if (text_.find('=', at_) > text_.find('(', at_)) return names;
    for (const std::string& name : words_until("=")) {
      names.push_back(name == "_" ? "" : name.substr(name[0] == '!' ? 1 : 0));
      if (name[0] == '!') forced_.insert(names.back());
    }
    return names;
  }

  void step() {
    Words names = result_names();
    if (names.size() == 1 && at_tensor()) {
      tensor(names[0]);
      return;
    }
    const std::string op = word();
    expect("(");
    Words operands;
    while (!take(")")) {
      if (!operands.empty()) expect(",");
      operands.push_back(operand());
    }
    builder::Attributes attributes;
    while (take("") && at_ < text_.size() && text_[at_] != ';') attributes.push_back(attribute());
    if (names.empty()) names.push_back(op + std::to_string(script_.num_nodes_));
    graph_.node(op, operands, names, attributes);
    ++script_.num_nodes_;
    previous_ = names[0];
    for (const std::string& name : names) {
      if (!name.empty()) results_.push_back(name);
    }
  }

  Script& script_;
  const std::string& text_;
  size_t at_ = 0;
  builder::Graph graph_;
  Words results_;
  std::string previous_;
  std::set<std::string> read_;
  std::set<std::string> forced_;
};

Script::Script(const std::string& text) {
  uint32_t seed = 0;
  for (const unsigned char letter : text) seed = (seed * 31) + letter;
  random_.seed(seed);
  const std::string bytes = Parser(*this, text).model();
  model_ = Model::parse(bytes.data(), bytes.size());
}

Inputs Script::inputs(size_t round) {
  Inputs made;
  for (TensorSpec spec : inputs_) {
    if (!spec.by_round.empty()) spec.cycle = {spec.by_round[round % spec.by_round.size()]};
    const Shape shape = shape_in_round(spec.dims, round);
    made.emplace_back(spec.name,
                      make_tensor(spec.dtype, shape, values(spec, element_count(shape))));
  }
  return made;
}

std::vector<double> Script::values(const TensorSpec& spec, size_t count) {
  constexpr double kUnit = 0x1p-32;
  const bool whole = !is_float(spec.dtype);
  const double low = std::max(whole ? std::ceil(spec.low) : spec.low, lowest(spec.dtype));
  const double high = std::min(spec.high, highest(spec.dtype));
  const double spread = whole ? std::floor(high) + 1 - low : high - low;
  std::vector<double> made(count);
  for (size_t i = 0; i < count; ++i) {
    if (spec.cycle.empty()) {
      const double value = low + (spread * kUnit * static_cast<double>(random_()));
      made[i] = whole ? std::floor(value) : value;
    } else {
      made[i] = spec.cycle[i % spec.cycle.size()];
    }
  }
  return made;
}

}  // namespace backplane::conformance
