// Any bytes as a target file. What is accepted must print, and read back.
#include "report/target_file.hpp"

#include "base/error.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string printed;
  try {
    const bp::Target target = bp::parse_target({reinterpret_cast<const char*>(data), size});
    bp::ops_table(target);
    printed = bp::target_json(target);
  } catch (const bp::Error&) {
    return 0;
  }
  bp::parse_target(printed);
  return 0;
}
