#include "check_report.hpp"

#include <map>

#include "output.hpp"

namespace backplane::cli {
namespace {

using conformance::Kind;
using conformance::Result;
using conformance::Verdict;

constexpr size_t kReasonsShown = 8;
constexpr size_t kOpsShown = 8;

const char* word(Verdict verdict) {
  if (verdict == Verdict::passed) return "passed";
  return verdict == Verdict::failed ? "failed" : "skipped";
}

std::string op_of(const Result& result) {
  return result.test.name.substr(0, result.test.name.find('/'));
}

std::string xml(const std::string& text) {
  std::string escaped;
  for (const char letter : text) {
    const bool special = std::string_view("<>&\"\n").find(letter) != std::string_view::npos;
    escaped += special ? "&#" + std::to_string(letter) + ";" : printable({&letter, 1});
  }
  return escaped;
}

template <class Value>
std::string xml_attribute(const char* name, const Value& value) {
  return concat(" ", name, "=\"", xml(concat(value)), "\"");
}

}  // namespace

size_t CheckReport::count(Verdict verdict) const {
  return std::ranges::count(results_, verdict, &Result::verdict);
}

bool CheckReport::passed_an_op() const { return std::ranges::any_of(results_, &Result::computed); }

std::string CheckReport::repeat(const Result& result) const {
  return command_ + " --filter " + result.test.name;
}

std::string CheckReport::failure(const Result& result) const {
  const std::string script = result.test.script.empty() ? "" : "  " + result.test.script + "\n";
  return "FAILED " + result.test.name + "\n" + script + "  " + result.message +
         "\n  repeat: " + repeat(result) + "\n";
}

std::string CheckReport::skipped_table() const {
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const Result& result : results_) {
    if (result.verdict != Verdict::skipped || result.test.kind == Kind::untested) continue;
    by_reason[result.message.substr(0, result.message.find('\n'))].push_back(result.test.name);
  }
  if (by_reason.empty()) return "";
  std::vector<std::pair<std::string, std::vector<std::string>>> reasons(by_reason.begin(),
                                                                        by_reason.end());
  std::ranges::stable_sort(reasons, std::greater{},
                           [](const auto& entry) { return entry.second.size(); });
  Rows rows = {{"SKIPPED", "SUCH AS", "REASON"}};
  for (const auto& [reason, names] : reasons) {
    if (rows.size() > kReasonsShown) {
      rows.push_back({"...", "", "--json lists every case"});
      break;
    }
    rows.push_back({std::to_string(names.size()), names.front(), reason});
  }
  return table(rows) + "\n";
}

std::string CheckReport::summary() const {
  std::vector<std::string> untested;
  std::vector<std::string> failing;
  for (const Result& result : results_) {
    if (result.test.kind == Kind::untested) untested.push_back(printable(result.test.name));
    const bool new_op = failing.empty() || failing.back() != op_of(result);
    if (result.verdict == Verdict::failed && new_op) failing.push_back(op_of(result));
  }
  std::string text = skipped_table();
  if (!untested.empty()) text += "Declared but untested: " + join(untested, kOpsShown) + "\n";
  if (!failing.empty()) text += "Failing: " + join(failing, kOpsShown) + "\n";
  return concat(text, device_, ": ", count(Verdict::passed), " passed, ", count(Verdict::failed),
                " failed, ", count(Verdict::skipped), " skipped");
}

std::string CheckReport::json() const {
  std::vector<Json> cases;
  for (const Result& result : results_) {
    Json::Fields fields = {{"name", result.test.name}, {"result", word(result.verdict)}};
    if (result.verdict != Verdict::passed) fields.emplace_back("reason", result.message);
    if (result.verdict == Verdict::failed) {
      fields.insert(fields.end(), {{"script", result.test.script}, {"repeat", repeat(result)}});
    }
    cases.push_back(Json::object(fields));
  }
  Json::Fields fields = {{"device", device_}};
  for (const Verdict verdict : {Verdict::passed, Verdict::failed, Verdict::skipped}) {
    fields.emplace_back(word(verdict), count(verdict));
  }
  fields.emplace_back("cases", Json::lines(cases));
  return Json::document(fields);
}

std::string CheckReport::junit() const {
  std::string text = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n<testsuite" +
                     xml_attribute("name", device_) + xml_attribute("tests", size()) +
                     xml_attribute("failures", count(Verdict::failed)) +
                     xml_attribute("skipped", count(Verdict::skipped)) + ">\n";
  for (const Result& result : results_) {
    const std::string message = xml_attribute("message", result.message);
    text += "  <testcase" + xml_attribute("classname", op_of(result)) +
            xml_attribute("name", result.test.name) +
            xml_attribute("time", std::to_string(result.seconds)) + ">";
    if (result.verdict == Verdict::skipped) text += "<skipped" + message + "/>";
    if (result.verdict == Verdict::failed)
      text += "<failure" + message + ">" + xml(failure(result)) + "</failure>";
    text += "</testcase>\n";
  }
  return text + "</testsuite>\n</testsuites>\n";
}

}  // namespace backplane::cli
