#include "settings.hpp"

#include <algorithm>
#include <charconv>

namespace sim {
namespace {

constexpr uint64_t kMostDevices = 1024;
constexpr const char* kDefaultMemory = "8589934592";
constexpr uint64_t kLongestCompile = 3'600'000;
constexpr const char* kAll = "all";
constexpr const char* kSwitches[] = {"off", "on", "false", "true", "no", "yes", "0", "1"};
/// What the int8 chip runs between quantisers, and what it runs on the codes themselves.
constexpr const char* kQuantizedOps =
    "Add,AveragePool,Clip,Concat,Conv,ConvTranspose,Gemm,GlobalAveragePool,GlobalMaxPool,HardSwish,"
    "LeakyRelu,MatMul,MaxPool,Mul,ReduceMean,Relu,Resize,Sigmoid,Softmax";
constexpr const char* kOpsOnCodes = "Concat,MaxPool,Slice,Transpose";

/// By ONNX's numbers.
constexpr const char* kDTypeNames[] = {
    "",       "f32",      "u8",         "i8",     "u16",        "i16", "i32", "i64",
    "",       "bool",     "f16",        "f64",    "u32",        "u64", "",    "",
    "bf16",   "f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "u4",  "i4",  "f4e2m1",
    "f8e8m0", "u2",       "i2",         "f6e2m3", "f6e3m2"};
/// In the order of Fault.
constexpr const char* kFaultNames[] = {"",        "refuse", "refuse_shape", "fail", "wrong",
                                       "overrun", "crash",  "exit",         "hang"};

[[noreturn]] void reject(const char* key, std::string_view value, const std::string& expected) {
  bp::invalid(std::string("sim.") + key + ": '" + std::string(value) + "' is not " + expected);
}

/// The items of a comma list, without the spaces around them and without empty ones.
std::vector<std::string> split(const std::string& list) {
  std::vector<std::string> items;
  for (size_t first = 0; (first = list.find_first_not_of(", ", first)) != std::string::npos;) {
    const size_t last = std::min(list.size(), list.find_first_of(", ", first));
    items.push_back(list.substr(first, last - first));
    first = last;
  }
  return items;
}

uint64_t read_number(bp::Plugin& plugin, const char* key, const char* absent, uint64_t least,
                     uint64_t most) {
  const std::string text = plugin.option(key, absent);
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0' || number < least || number > most) {
    reject(key, text,
           "a whole number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return number;
}

/// The place of a word in a table of names, where unused places are empty.
template <size_t Size>
int choose(const char* key, std::string_view word, const char* const (&names)[Size]) {
  std::string choices;
  for (size_t i = 0; i < Size; ++i) {
    if (*names[i] == '\0') continue;
    if (word == names[i]) return static_cast<int>(i);
    choices += (choices.empty() ? "one of " : ", ") + std::string(names[i]);
  }
  reject(key, word, choices);
}

bp::DTypes read_dtypes(const std::string& list, const Reference& reference) {
  bp::DTypes dtypes;
  if (list == kAll) dtypes.mask = reference.ops()[0]->dtypes[0];
  for (const std::string& item : split(list == kAll ? "" : list)) {
    dtypes.mask |= BP_DTYPE_BIT(choose("dtypes", item, kDTypeNames));
  }
  return dtypes;
}

DeclaredOp& lookup(const char* key, std::vector<DeclaredOp>& ops, std::string_view op) {
  for (DeclaredOp& known : ops) {
    if (op == known.row->name) return known;
  }
  reject(key, op, "an op that has a kernel; `backplane ops reference` lists them");
}

/// "refuse:Conv,fail:Add". An op without a kind has the kind before it.
void read_faults(const std::string& list, std::vector<DeclaredOp>& ops) {
  Fault kind = Fault::none;
  for (const std::string& item : split(list)) {
    const size_t colon = item.find(':');
    const bool has_kind = colon != std::string::npos;
    if (has_kind) kind = static_cast<Fault>(choose("fault", item.substr(0, colon), kFaultNames));
    if (kind == Fault::none) reject("fault", item, "of the form KIND:OP");
    lookup("fault", ops, has_kind ? item.substr(colon + 1) : item).fault = kind;
  }
}

}  // namespace

Settings::Settings(bp::Plugin& plugin, const Reference& reference)
    : devices(read_number(plugin, "devices", "0", 0, kMostDevices)),
      memory(read_number(plugin, "memory", kDefaultMemory, 1, INT64_MAX)),
      compile_ms(read_number(plugin, "compile_ms", "0", 0, kLongestCompile)),
      quantized(choose("quantized", plugin.option("quantized", "off"), kSwitches) % 2 == 1),
      trace(choose("trace", plugin.option("trace", "off"), kSwitches) % 2 == 1),
      dtypes(read_dtypes(plugin.option("dtypes", quantized ? "i8,u8" : kAll), reference)) {
  const std::string list = plugin.option("ops", kAll);
  for (const bp_op* row : reference.ops()) ops.push_back({row, Fault::none, list == kAll});
  read_faults(plugin.option("fault"), ops);
  for (const std::string& op : split(list == kAll ? "" : list)) lookup("ops", ops, op).plain = true;
  if (!quantized) return;
  const std::vector<std::string> between = split(kQuantizedOps);
  const std::vector<std::string> on_codes = split(kOpsOnCodes);
  for (DeclaredOp& op : ops) {
    op.quantized = op.plain && std::ranges::count(between, op.row->name) > 0;
    op.plain = op.plain && std::ranges::count(on_codes, op.row->name) > 0;
  }
}

const DeclaredOp* Settings::find(std::string_view op) const {
  for (const DeclaredOp& declared : ops) {
    if (op == declared.row->name) return &declared;
  }
  return nullptr;
}

const char* name(bp::DType dtype) {
  const auto number = static_cast<size_t>(dtype);
  return number < std::size(kDTypeNames) ? kDTypeNames[number] : "?";
}

}  // namespace sim
