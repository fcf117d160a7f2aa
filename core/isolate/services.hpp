// The services of bp_host, given to a plugin's process while the core's call is open.
#pragma once

#include <backplane/plugin.h>

#include <functional>

#include "isolate/message.hpp"

namespace bp::isolate {

/// Gives bp_host.output, and returns the value.
const bp_value& serve_output(const bp_call& call, Reader& arguments);

/// For one call of any stage but `run`. What it has lent the child lasts as long as it does.
class Services {
 public:
  /// Makes the proxy's kernel for one of the child's, from its number and its slots.
  using MakeKernel = std::function<bp_kernel(uint32_t number, uint64_t slots)>;

  Services(const bp_call& call, MakeKernel make_kernel)
      : call_(call), make_kernel_(std::move(make_kernel)) {}

  /// As Exchange::serve.
  void serve(Kind service, Reader& arguments, Message& answer);

 private:
  void put_constant(int32_t index, Message& answer);

  const bp_call& call_;
  MakeKernel make_kernel_;
  std::vector<std::shared_ptr<void>> lent_;
  std::vector<bool> asked_;
};

}  // namespace bp::isolate
