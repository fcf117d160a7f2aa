#include "abi/control.hpp"

#include "abi/host.hpp"

namespace bp {
namespace {

bp_status poll() {
  const Duty duty = current_duty();
  duty.give_way();
  return duty.stops && duty.run->is_over() ? BP_CANCELLED : BP_OK;
}

size_t threads(const bp_host* host) {
  return current_duty().threads(static_cast<Host*>(host->core)->pool.workers());
}

constexpr bp_control_services kServices{sizeof(bp_control_services), poll, threads};

}  // namespace

const bp_control_services* control_services() { return &kServices; }

}  // namespace bp
