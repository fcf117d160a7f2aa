#include "abi/target.hpp"

#include "base/error.hpp"
#include "graph/ops/history.hpp"

namespace bp {

void Declarations::add(const std::string& op, bp_op row, int32_t dtypes_opset) {
  auto& sets = dtypes.emplace_back(row.dtypes, row.dtypes + row.num_dtypes);
  const bool old = std::min(row.version, dtypes_opset) < BP_OPSET;
  const bool on_codes = (row.flags & BP_OP_QUANTIZED) != 0;
  if (on_codes) {
    if (sets.empty() || find_op(op) == nullptr)
      fail(BP_INVALID, "op ", quote(op),
           ": a quantised row needs dtypes, and an op of the op reference");
    sets.resize(2, bit(DType::i8) | bit(DType::u8));
  } else if (const OpDef* def = old ? find_op(op) : nullptr) {
    sets = upgrade_dtypes(*def, sets, dtypes_opset);
    opset = std::min(opset, row.version);
  }
  row.num_dtypes = sets.size();
  row.dtypes = sets.data();
  (on_codes ? quantized : ops)[op].push_back(row);
}

}  // namespace bp
