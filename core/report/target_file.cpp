#include "report/target_file.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "graph/op_table.hpp"
#include "output/json.hpp"
#include "route/match.hpp"

namespace bp {
namespace {

using Parsed = nlohmann::json;

constexpr int kTargetVersion = 1;
/// That of release 1, whose files name none.
constexpr int32_t kUnstatedOpset = 29;
constexpr size_t kLargestFile = size_t{16} << 20U;
constexpr int kDeepestNesting = 16;

/// Calls `visit(op, row, dtypes)` for each row that the device can use.
template <class Visit>
void each_row(const Target& target, const Visit& visit) {
  for (const auto& [op, rows] : target.declarations->ops) {
    for (const bp_op& row : rows) {
      const std::vector<bp_dtypes> sets = row_dtypes(target, find_op(op), row);
      if (sets.empty() || sets[0] != 0) visit(op, row, sets);
    }
  }
}

/// The same for its quantised rows.
template <class Visit>
void each_quantized_row(const Target& target, const Visit& visit) {
  for (const auto& [op, rows] : target.declarations->quantized) {
    for (const bp_op& row : rows) {
      const std::vector<bp_dtypes> sets{row.dtypes[0] & target.info.dtypes, row.dtypes[1]};
      if (sets[0] != 0) visit(op, row, sets);
    }
  }
}

const Parsed& field(const Parsed& object, const char* key, Parsed::value_t type) {
  if (!object.is_object() || !object.contains(key)) fail(BP_INVALID, "\"", key, "\" is missing");
  const Parsed& value = object[key];
  if (value.type() != type)
    fail(BP_INVALID, "\"", key, "\" must be of type ", Parsed(type).type_name());
  return value;
}

uint64_t whole_number(const Parsed& object, const char* key) {
  if (object.contains(key) && !object[key].is_number_unsigned()) {
    fail(BP_INVALID, "\"", key, "\" must be a whole number, not ", printable(object[key].dump()));
  }
  return field(object, key, Parsed::value_t::number_unsigned).get<uint64_t>();
}

bool flag(const Parsed& object, const char* key) {
  return object.contains(key) && field(object, key, Parsed::value_t::boolean).get<bool>();
}

bp_dtypes parse_dtypes(const Parsed& list) {
  if (list.is_null()) return 0;
  if (!list.is_array()) fail(BP_INVALID, "a set of dtypes must be a list, such as [\"f32\"]");
  bp_dtypes set = bit(DType::unknown);
  for (const Parsed& item : list) {
    const auto dtype = item.is_string() ? dtype_from_name(item.get<std::string>()) : std::nullopt;
    if (!dtype)
      fail(BP_INVALID, printable(item.dump()), " is not a dtype. They are ", names(kAnyDType));
    set |= bit(*dtype);
  }
  return set;
}

/// `absent` if the object has no such field.
int32_t opset_field(const Parsed& object, int32_t absent) {
  if (!object.contains("opset")) return absent;
  return static_cast<int32_t>(std::min<uint64_t>(whole_number(object, "opset"), INT32_MAX));
}

void parse_row(const Parsed& entry, int32_t opset, uint32_t flags, Declarations& declarations) {
  const auto op = field(entry, "op", Parsed::value_t::string).get<std::string>();
  std::vector<bp_dtypes> sets;
  for (const Parsed& list : field(entry, "dtypes", Parsed::value_t::array))
    sets.push_back(parse_dtypes(list));
  bp_op row{};
  row.size = sizeof row;
  row.version = opset_field(entry, opset);
  row.flags = flags | (flag(entry, "channels_last") ? BP_OP_CHANNELS_LAST : 0) |
              (flag(entry, "then_clip") ? BP_OP_THEN_CLIP : 0);
  row.num_dtypes = sets.size();
  row.dtypes = sets.data();
  declarations.add(op, row, opset);
}

/// Windows PowerShell's `>` writes UTF-16. A target file is ASCII, so the low bytes are the text.
std::string without_utf16(std::string_view text) {
  const bool little = text.starts_with("\xFF\xFE");
  if (!little && !text.starts_with("\xFE\xFF")) return std::string(text);
  std::string narrow;
  for (size_t i = 2; i + 1 < text.size(); i += 2) {
    const char low = text[little ? i : i + 1];
    narrow += text[little ? i + 1 : i] == 0 && (low & 0x80) == 0 ? low : '?';
  }
  return narrow;
}

Parsed parse_json(std::string_view text) {
  const auto limit_depth = [](int depth, Parsed::parse_event_t, Parsed&) {
    if (depth > kDeepestNesting) fail(BP_INVALID, "it is nested over ", kDeepestNesting, " deep");
    return true;
  };
  try {
    return Parsed::parse(without_utf16(text), limit_depth, true, true);
  } catch (const Parsed::exception& error) {
    const std::string_view what = error.what();
    fail(BP_INVALID, "it is not JSON: ", printable(what.substr(what.find(']') + 2)));
  }
}

}  // namespace

std::string ops_table(const Target& target) {
  std::map<std::string, bp_dtypes> ops;
  bp_dtypes used = 0;
  each_row(target, [&](const std::string& op, const bp_op&, std::span<const bp_dtypes> sets) {
    // An op without type variables has one dtype for each operand.
    ops[op] |= sets.empty() ? find_op(op)->input(0).dtypes : sets[0];
    used |= ops[op];
  });
  each_quantized_row(target,
                     [&](const std::string& op, const bp_op&, std::span<const bp_dtypes> sets) {
                       used |= ops[op + " (quantised)"] |= sets[0];
                     });
  Rows rows{{"OP"}};
  for (const DType dtype : members(used)) rows[0].emplace_back(name(dtype));
  for (const auto& [op, set] : ops) {
    rows.push_back({printable(op)});
    for (const DType dtype : members(used))
      rows.back().emplace_back(contains(set, dtype) ? "x" : ".");
  }
  return concat(table(rows), target.name, " declares ", counted(ops.size(), "op"), ".\n");
}

std::string target_json(const Target& target) {
  std::vector<Json> rows;
  each_row(target, [&](const std::string& op, const bp_op& row, std::span<const bp_dtypes> sets) {
    std::vector<Json> lists;
    for (const bp_dtypes set : sets) lists.push_back(set == 0 ? Json() : name_list(set));
    rows.push_back(Json::object({{"op", op},
                                 {"dtypes", lists},
                                 {"channels_last", (row.flags & BP_OP_CHANNELS_LAST) != 0},
                                 {"custom", find_op(op) == nullptr},
                                 {"opset", row.version}}));
  });
  std::vector<Json> quantized;
  each_quantized_row(
      target, [&](const std::string& op, const bp_op& row, std::span<const bp_dtypes> sets) {
        quantized.push_back(
            Json::object({{"op", op},
                          {"dtypes", std::vector<Json>{name_list(sets[0]), name_list(sets[1])}},
                          {"channels_last", (row.flags & BP_OP_CHANNELS_LAST) != 0},
                          {"then_clip", (row.flags & BP_OP_THEN_CLIP) != 0},
                          {"opset", row.version}}));
      });
  return Json::document({{"version", kTargetVersion},
                         {"opset", BP_OPSET},
                         {"plugin", target.declarations->plugin},
                         {"device", target.name},
                         {"dtypes", name_list(target.info.dtypes)},
                         {"host_memory", target.host_memory()},
                         {"memory_total", target.info.memory_total},
                         {"ops", Json::lines(rows)},
                         {"quantized", Json::lines(quantized)}});
}

Target parse_target(std::string_view text) {
  const Parsed file = parse_json(text);
  const uint64_t version = whole_number(file, "version");
  if (version != kTargetVersion) {
    fail(BP_UNSUPPORTED, "it has version ", version, ", and this Backplane reads version ",
         kTargetVersion);
  }
  auto declarations = std::make_shared<Declarations>();
  declarations->plugin =
      printable(field(file, "plugin", Parsed::value_t::string).get<std::string>());
  for (const Parsed& entry : field(file, "ops", Parsed::value_t::array))
    parse_row(entry, opset_field(file, kUnstatedOpset), 0, *declarations);
  if (file.contains("quantized")) {
    for (const Parsed& entry : field(file, "quantized", Parsed::value_t::array))
      parse_row(entry, opset_field(file, kUnstatedOpset), BP_OP_QUANTIZED, *declarations);
  }
  Target target;
  target.name = printable(field(file, "device", Parsed::value_t::string).get<std::string>());
  target.info.size = sizeof target.info;
  target.info.id = "";
  target.info.priority = 1;
  target.info.dtypes = parse_dtypes(field(file, "dtypes", Parsed::value_t::array));
  target.info.traits = flag(file, "host_memory") ? BP_DEVICE_HOST_MEMORY : 0;
  if (file.contains("memory_total")) target.info.memory_total = whole_number(file, "memory_total");
  target.declarations = std::move(declarations);
  return target;
}

Target read_target(const std::filesystem::path& path) {
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  std::string text;
  std::array<char, 4096> block{};
  while (file && text.size() <= kLargestFile && std::feof(file.get()) == 0 &&
         std::ferror(file.get()) == 0) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) {
    fail(BP_UNAVAILABLE, quote(path.string()),
         " is neither a plugin nor a target file that can be read: ",
         std::generic_category().message(errno));
  }
  try {
    if (text.size() > kLargestFile) fail(BP_INVALID, "it is over ", byte_size(kLargestFile));
    return parse_target(text);
  } catch (const Error& error) {
    fail(error.status(), "cannot use the target file ", quote(path.string()), ": ", error.what(),
         ". `backplane ops DEVICE --json` writes one");
  }
}

}  // namespace bp
