#include "catalogue.hpp"

#include <cctype>
#include <map>
#include <set>
#include <sstream>
#include <string_view>

#include "cases/family.hpp"
#include "services.hpp"

namespace backplane::conformance {
namespace {

constexpr std::string_view kVariables = "TUVW";

using FamiliesByOp = std::map<std::string, std::vector<const Family*>>;

FamiliesByOp families_by_op() {
  FamiliesByOp by_op;
  for (const Families& table :
       {kElementwise, kMovement, kReductions, kProducts, kSpatial, kFusions}) {
    for (const Family& family : table) {
      std::istringstream ops(family.ops);
      for (std::string op; ops >> op;) by_op[op].push_back(&family);
    }
  }
  return by_op;
}

/// A custom op is named DOMAIN::OP. ONNX's own ops never arrive under a domain.
bool is_mistyped(const DeclaredOp& row) {
  return row.custom && (row.op.find("::") == std::string::npos || row.op.starts_with("ai.onnx::"));
}

/// Every combination that a row of the op table allows.
std::vector<Binding> bindings(const DeclaredOp& row) {
  std::vector<Binding> all = {{}};
  for (const std::vector<DType>& choices : row.dtypes) {
    std::vector<Binding> longer;
    for (const Binding& start : all) {
      if (choices.empty() && !start.empty()) longer.emplace_back(start).push_back(start[0]);
      for (const DType dtype : choices) longer.emplace_back(start).push_back(dtype);
    }
    all = std::move(longer);
  }
  for (Binding& binding : all) {
    // An op without type variables has scripts that name their dtypes, or that take booleans.
    const DType first = binding.empty() ? DType::boolean : binding[0];
    binding.resize(kVariables.size(), first);
  }
  return all;
}

/// A row, for one op and binding. Its name has the dtypes of the variables that the row uses.
Case instantiate(const std::string& op, const Family& family, const Row& row,
                 const Binding& binding) {
  const std::string_view text = row.script;
  const auto in_word = [&](size_t i) {
    return i < text.size() && (std::isalnum(text[i]) != 0 || text[i] == '_');
  };
  std::string script;
  std::set<size_t> used;
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t variable = kVariables.find(text[i]);
    if (text.substr(i).starts_with("OP(")) {
      script += op;
      ++i;
    } else if (variable != std::string_view::npos && !in_word(i - 1) && !in_word(i + 1)) {
      script += to_string(binding[variable]);
      used.insert(variable);
    } else {
      script += text[i];
    }
  }
  std::string dtypes;
  for (const size_t variable : used)
    dtypes += (dtypes.empty() ? "" : ",") + to_string(binding[variable]);
  return {op + "/" + (dtypes.empty() ? "fixed" : dtypes) + "/" + row.name,
          std::string_view(row.name) == "carried" ? Kind::carried : Kind::guarded,
          script,
          {family.accuracy, binding[0], row.terms}};
}

/// Whether models mostly use these dtypes, so that large shapes are worth their time.
bool is_common(const Binding& binding) {
  return std::ranges::all_of(binding, [&](DType dtype) {
    const bool index = dtype == DType::i64 && binding[0] != dtype;
    const bool quantized = (dtype == DType::u8 || dtype == DType::i8) && binding[0] != binding[1];
    const bool mask = dtype == DType::boolean && binding[0] != dtype;
    return dtype == DType::f32 || dtype == DType::f16 || dtype == DType::bf16 || index ||
           quantized || mask;
  });
}

/// Adds the cases of one op, given all its bindings.
void add_cases(const std::string& op, const std::vector<const Family*>& families,
               const std::vector<Binding>& all, std::vector<Case>& cases) {
  const size_t first = cases.size();
  std::set<std::string> seen;
  for (const Binding& binding : all) {
    if (op == "Cast" && binding[0] == binding[1]) continue;  // It never reaches a plugin.
    const bool large_too = cases.size() == first || is_common(binding);
    for (const Family* family : families) {
      for (const Row& row : family->rows) {
        if (!row.applies(binding)) continue;
        if (!large_too && std::string_view(row.name).starts_with("large")) continue;
        Case made = instantiate(op, *family, row, binding);
        if (seen.insert(made.name).second) cases.push_back(std::move(made));
      }
    }
  }
  if (cases.size() == first) {
    cases.push_back({op, Kind::untested, "", {}});
    return;
  }
  const Case sample = cases[first];
  const std::string stem = sample.name.substr(0, sample.name.rfind('/'));
  cases.push_back({stem + "/queued", Kind::queued, sample.script, sample.tolerance});
  cases.push_back({stem + "/concurrent", Kind::concurrent, sample.script, sample.tolerance});
}

}  // namespace

std::vector<Case> catalogue(const Declarations& declarations) {
  std::map<std::string, std::vector<Binding>> declared;
  std::set<std::string> unknown;
  for (const DeclaredOp& row : declarations.ops) {
    if (is_mistyped(row)) {
      unknown.insert(row.op);
      continue;
    }
    for (Binding& binding : bindings(row)) declared[row.op].push_back(std::move(binding));
  }
  std::vector<Case> cases;
  for (const std::string& op : unknown) cases.push_back({op, Kind::unknown, "", {}});
  if (!declarations.host_memory) {
    for (const std::string& name : memory_cases()) cases.push_back({name, Kind::service, "", {}});
  }
  FamiliesByOp families = families_by_op();
  for (const auto& entry : families) {
    if (!declared.contains(entry.first)) cases.push_back({entry.first, Kind::undeclared, "", {}});
  }
  for (const auto& [op, all] : declared) add_cases(op, families[op], all, cases);
  cases.push_back({kCloseCase, Kind::service, "", {}});
  return cases;
}

}  // namespace backplane::conformance
