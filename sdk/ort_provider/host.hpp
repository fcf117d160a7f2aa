// The ONNX Runtime that loaded the provider, and the passing of errors to and from it.
#pragma once

#include <onnxruntime_c_api.h>

#include <backplane/backplane.hpp>
#include <string>
#include <vector>

namespace backplane::ort {

constexpr const char* kProviderName = "BackplaneExecutionProvider";
/// All that the provider uses and fills in, whichever headers it was built with.
constexpr uint32_t kApiVersion = 24;

/// A process may hold several copies of ONNX Runtime, so none of this is global.
class Host {
 public:
  /// Throws if the host is too old.
  explicit Host(const OrtApiBase& base);

  const OrtApi* operator->() const { return api_; }
  /// Whether a fused node is given the outer values that its If or Loop reads.
  bool fuses_captures() const;

  /// Throws the status as an Error, and releases it.
  void check(OrtStatus* status) const;

  /// Calls a function whose last argument receives its result.
  template <class Result, class Function, class... Args>
  Result get(Function OrtApi::* function, Args... args) const {
    Result result{};
    check((api_->*function)(args..., &result));
    return result;
  }

  /// Calls a pair of functions that count some items of an object, and fetch them.
  template <class Item, class Count, class Fetch, class Object>
  std::vector<Item> list(Count count, Fetch OrtApi::* fetch, Object object) const {
    std::vector<Item> items(get<size_t>(count, object));
    if (!items.empty()) check((api_->*fetch)(object, items.data(), items.size()));
    return items;
  }

 private:
  const OrtApi* api_ = nullptr;
  uint32_t version_ = 0;
};

/// The exception being handled, as a status. It uses only what every version of the API has.
OrtStatus* current_status(const OrtApi& api) noexcept;

/// Runs the body of a function that the host calls.
template <class Body>
OrtStatus* guarded(const Host& host, const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_status(*host.operator->());
  }
}

}  // namespace backplane::ort
