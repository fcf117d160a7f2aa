// The results of `backplane check`, for people and for programs.
#pragma once

#include "conformance/suite.hpp"

namespace backplane::cli {

class CheckReport {
 public:
  /// `command` repeats the check once a filter is added to it.
  CheckReport(std::string device, std::string command)
      : device_(std::move(device)), command_(std::move(command)) {}

  void add(const conformance::Result& result) { results_.push_back(result); }
  size_t size() const { return results_.size(); }
  size_t count(conformance::Verdict verdict) const;
  /// Whether any op's kernel was run and found right.
  bool passed_an_op() const;

  /// What went wrong in one case, and the command that repeats it.
  std::string failure(const conformance::Result& result) const;
  std::string summary() const;
  std::string json() const;
  std::string junit() const;

 private:
  std::string repeat(const conformance::Result& result) const;
  std::string skipped_table() const;

  std::string device_;
  std::string command_;
  std::vector<conformance::Result> results_;
};

}  // namespace backplane::cli
