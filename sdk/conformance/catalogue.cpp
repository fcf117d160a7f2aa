#include "catalogue.hpp"

#include <cctype>
#include <map>
#include <set>
#include <sstream>
#include <string_view>

#include "cases/family.hpp"
#include "graphs.hpp"
#include "quantized.hpp"
#include "services.hpp"

namespace backplane::conformance {
namespace {

constexpr std::string_view kVariables = "TUVW";

/// A plugin with up to this many ops, and pairs of op and dtypes, is checked thoroughly.
constexpr size_t kFewOps = 32;
constexpr size_t kFewPairs = 64;
/// Each huge case takes as long as a hundred others.
constexpr size_t kMostHugeCases = 60;
/// A larger plugin gets one for each of these ops.
constexpr std::string_view kHugeOps[] = {"Add", "Conv", "MatMul", "Softmax"};

using FamiliesByOp = std::map<std::string, std::vector<const Family*>>;

FamiliesByOp families_by_op() {
  FamiliesByOp by_op;
  for (const Families& table :
       {kElementwise, kMovement, kReductions, kProducts, kSpatial, kFusions, kExtents}) {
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
          std::string_view(row.name).starts_with("carried") ? Kind::carried : Kind::guarded,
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

bool is_for_common_dtypes(const Row& row) {
  const std::string_view name = row.name;
  return name.starts_with("large") || name.starts_with("huge") || name.starts_with("rank");
}

/// Adds the other ways to run a case.
void add_uses(Case sample, std::vector<Case>& cases) {
  const std::string stem = sample.name.substr(0, sample.name.rfind('/') + 1);
  for (const auto& [name, kind] : {std::pair{"queued", Kind::queued},
                                   {"concurrent", Kind::concurrent},
                                   {"repeated", Kind::repeated}}) {
    sample.name = stem + name;
    sample.kind = kind;
    cases.push_back(sample);
  }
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
        if (!large_too && is_for_common_dtypes(row)) continue;
        Case made = instantiate(op, *family, row, binding);
        if (seen.insert(made.name).second) cases.push_back(std::move(made));
      }
    }
  }
  if (cases.size() == first) {
    cases.push_back({op, Kind::untested, "", {}});
    return;
  }
  add_uses(cases[first], cases);
}

void add_quantized(const std::vector<QuantizedOp>& uses, bool thorough, std::vector<Case>& cases) {
  std::set<std::string> named;
  for (const Case& test : cases) named.insert(test.name);
  std::set<std::string> met;
  for (const QuantizedOp& use : uses) {
    std::vector<Case> own = quantized_cases(use);
    const bool first = met.insert(use.op).second;
    if (own.empty()) own.push_back({use.op, Kind::untested, "", {}});
    if (first && own[0].kind == Kind::guarded) add_uses(own[0], own);
    for (Case& test : own) {
      test.on_request = !thorough && !first && &test > &own[1];
      if (named.insert(test.name).second) cases.push_back(std::move(test));
    }
  }
  std::ranges::move(quantized_chains(uses), std::back_inserter(cases));
}

/// Picks the huge cases that run unasked: first one for each op, and then the rest.
void ration_huge_cases(bool thorough, std::vector<Case>& cases) {
  std::set<std::string> met;
  std::vector<Case*> firsts;
  std::vector<Case*> others;
  for (Case& test : cases) {
    if (!is_huge(test)) continue;
    const std::string op = test.name.substr(0, test.name.find('/'));
    const bool first = met.insert(op).second;
    test.on_request = !first || std::ranges::count(kHugeOps, op) == 0;
    (first ? firsts : others).push_back(&test);
  }
  if (!thorough) return;
  firsts.insert(firsts.end(), others.begin(), others.end());
  for (size_t i = 0; i < std::min(firsts.size(), kMostHugeCases); ++i)
    firsts[i]->on_request = false;
}

}  // namespace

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

std::vector<Case> catalogue(const Declarations& declarations,
                            const std::vector<QuantizedOp>& quantized) {
  std::map<std::string, std::vector<Binding>> declared;
  std::set<std::string> unknown;
  size_t size = 0;
  for (const DeclaredOp& row : declarations.ops) {
    if (is_mistyped(row)) {
      unknown.insert(row.op);
      continue;
    }
    for (Binding& binding : bindings(row)) {
      declared[row.op].push_back(std::move(binding));
      ++size;
    }
  }
  const bool thorough = declared.size() <= kFewOps && size <= kFewPairs;
  std::vector<Case> cases = {{kOpenCase, Kind::service, "", {}}};
  for (const std::string& op : unknown) cases.push_back({op, Kind::unknown, "", {}});
  if (!declarations.host_memory) {
    for (const std::string& name : memory_cases()) cases.push_back({name, Kind::service, "", {}});
  }
  FamiliesByOp families = families_by_op();
  for (const auto& entry : families) {
    if (!declared.contains(entry.first) &&
        std::ranges::count(quantized, entry.first, &QuantizedOp::op) == 0) {
      cases.push_back({entry.first, Kind::undeclared, "", {}});
    }
  }
  for (const auto& [op, all] : declared) add_cases(op, families[op], all, cases);
  add_quantized(quantized, thorough, cases);
  ration_huge_cases(thorough, cases);
  std::ranges::move(graph_cases(declarations, thorough), std::back_inserter(cases));
  for (Case& test : cases) test.thorough = thorough;
  const auto sample = std::ranges::find(cases, Kind::guarded, &Case::kind);
  Case close = sample == cases.end() ? Case{} : *sample;
  close.name = kCloseCase;
  close.kind = Kind::service;
  cases.push_back(std::move(close));
  return cases;
}

}  // namespace backplane::conformance
