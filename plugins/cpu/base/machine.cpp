#include "base/machine.hpp"

#include <algorithm>

namespace backplane::cpu {

Machine::Machine(bp::Plugin& plugin, const std::string& isa, const std::string& library)
    : host_(plugin.host()), control_(plugin), instructions_(Instructions::within(isa)) {
  if (library == "onednn") {
    if (!kHasOnednn) bp::invalid("cpu.library is onednn, but this build has no oneDNN");
    onednn_dtypes_ = product_dtypes();
  } else if (library == "auto") {
    if (kHasOnednn && instructions_.bf16 && instructions_.amx) onednn_dtypes_ = {DType::bf16};
  } else if (library != "own") {
    bp::invalid("cpu.library must be auto, onednn or own, not '" + library + "'");
  }
}

size_t Machine::num_ranges(size_t count, size_t grain) const {
  const size_t most = count / std::max<size_t>(grain, 1);
  return most <= 1 ? 1 : std::min(most, threads());
}

}  // namespace backplane::cpu
