#include "abi/target.hpp"

#include "graph/ops/history.hpp"

namespace bp {

void Declarations::add(const std::string& op, bp_op row, int32_t dtypes_opset) {
  auto& sets = dtypes.emplace_back(row.dtypes, row.dtypes + row.num_dtypes);
  const bool old = std::min(row.version, dtypes_opset) < BP_OPSET;
  if (const OpDef* def = old ? find_op(op) : nullptr) {
    sets = upgrade_dtypes(*def, sets, dtypes_opset);
    opset = std::min(opset, row.version);
  }
  row.num_dtypes = sets.size();
  row.dtypes = sets.data();
  ops[op].push_back(row);
}

}  // namespace bp
