#include "abi/plugin.hpp"

#include <algorithm>
#include <array>

#include "abi/control.hpp"
#include "abi/plugin_call.hpp"

namespace bp {
namespace {

/// Far above any real table, so that a garbage count is refused before it is followed.
constexpr size_t kMaxEntries = 65536;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw PluginFault{PluginState::invalid, concat(parts...)};
}

template <class Pointer>
void require(Pointer pointer, std::string_view place, const char* slot) {
  if (pointer == nullptr) refuse(place, slot, " is NULL");
}

void require_list(const void* list, size_t count, std::string_view place, const char* slot) {
  if (count > kMaxEntries)
    refuse(place, slot, " has ", count, " entries, of ", kMaxEntries, " allowed");
  if (count > 0) require(list, place, slot);
}

template <class Struct>
Struct read_struct(const Struct* from, std::string_view place) {
  require(from, place, "");
  if (from->size <= sizeof from->size || from->size % alignof(int32_t) != 0) {
    refuse(place, ".size is ", from->size, "; set it to the sizeof its struct");
  }
  return sized_copy(from);
}

bool is_plugin_name(std::string_view name) {
  return !name.empty() && name != "auto" && name != "pin" &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

}  // namespace

const char* name(PluginState state) {
  static constexpr std::array kNames = {
      "ready",     "no devices", "no driver", "missing library", "not a plugin",
      "wrong ABI", "invalid",    "shadowed",  "crashed",         "failed"};
  return kNames.at(static_cast<size_t>(state));
}

Plugin::Instance::~Instance() {
  if (table != nullptr && table->destroy != nullptr && !abandoned) table->destroy(table->instance);
}

Plugin::Plugin(Entry entry, std::shared_ptr<Host> host)
    : host_(std::move(host)), services_(host_->table()) {
  const bp_plugin* made = nullptr;
  if (const bp_status status = entry(&services_, &made); status != BP_OK) {
    if (status == BP_OUT_OF_MEMORY) check_status(status, "a plugin cannot start");
    throw PluginFault{PluginState::failed, take_plugin_message(), status == BP_INVALID};
  }
  read(made);
}

Plugin::Plugin(std::unique_ptr<Proxy> proxy, std::shared_ptr<Host> host)
    : host_(std::move(host)), proxy_(std::move(proxy)), services_(host_->table()) {
  read(&proxy_->table());
}

void Plugin::read(const bp_plugin* made) {
  require(made, "the result of bp_plugin_create", "");
  if (made->abi_major != BP_ABI_MAJOR) {
    // Nothing else of its layout is known, not even where `destroy` is.
    throw PluginFault{PluginState::wrong_abi,
                      concat("it was built for plugin ABI ", made->abi_major, ".", made->abi_minor,
                             ", and this library has ABI ", BP_ABI_MAJOR, ".", BP_ABI_MINOR)};
  }
  table_ = read_struct(made, "bp_plugin");
  instance_.table = &table_;
  require(table_.name, "bp_plugin", ".name");
  if (!is_plugin_name(table_.name)) {
    refuse("the name ", quote(table_.name),
           " must be lower-case letters, digits and '_', and not 'auto' or 'pin'");
  }
  declarations_.plugin = table_.name;
  declarations_.instance = table_.instance;
  declarations_.group = table_.group;
  declarations_.claim = table_.claim;
  read_options();
  read_ops();
  read_tables();
  read_extensions();
}

void Plugin::read_options() {
  require_list(table_.options, table_.num_options, "bp_plugin", ".options");
  for (size_t i = 0; i < table_.num_options; ++i) {
    if (table_.options[i] == nullptr) refuse("bp_plugin.options[", i, "] is NULL");
    option_keys_.push_back(concat(name(), ".", table_.options[i]));
  }
}

void Plugin::read_ops() {
  require_list(table_.ops, table_.num_ops, "bp_plugin", ".ops");
  for (size_t i = 0; i < table_.num_ops; ++i) {
    const std::string row = concat("bp_plugin.ops[", i, "]");
    bp_op op = read_struct(table_.ops[i], row);
    require(op.name, row, ".name");
    const bool custom = op.domain != nullptr && *op.domain != '\0';
    const std::string key = custom ? concat(op.domain, "::", op.name) : op.name;
    const std::string place = concat("op ", quote(key), ": ");
    require_list(op.dtypes, op.num_dtypes, place, "dtypes");
    op.kernel = &kernels_.emplace_back(read_struct(op.kernel, place + "kernel"));
    require(op.kernel->run, place, "kernel.run");
    declarations_.add(key, op, op.version);
  }
}

void Plugin::read_tables() {
  if (table_.devices == nullptr) {
    if (table_.memory == nullptr && table_.queues == nullptr) return;
    refuse("bp_plugin.devices is NULL, but the memory and queue tables need it");
  }
  devices_ = read_struct(table_.devices, "bp_devices");
  require(devices_.enumerate, "bp_devices", ".enumerate");
  require(devices_.open, "bp_devices", ".open");
  require(devices_.close, "bp_devices", ".close");
  if (table_.memory != nullptr) {
    memory_ = read_struct(table_.memory, "bp_memory");
    require(memory_.alloc, "bp_memory", ".alloc");
    require(memory_.free, "bp_memory", ".free");
    require(memory_.copy, "bp_memory", ".copy");
    if (memory_.alloc_pinned != nullptr) require(memory_.free_pinned, "bp_memory", ".free_pinned");
    if (memory_.free_pinned != nullptr) require(memory_.alloc_pinned, "bp_memory", ".alloc_pinned");
  }
  if (table_.queues != nullptr) {
    queues_ = read_struct(table_.queues, "bp_queues");
    require(queues_.create, "bp_queues", ".create");
    require(queues_.destroy, "bp_queues", ".destroy");
    require(queues_.record, "bp_queues", ".record");
    require(queues_.wait, "bp_queues", ".wait");
    require(queues_.release, "bp_queues", ".release");
  }
  if (devices_.nominal != nullptr) nominal_ = read_device(devices_.nominal, "bp_devices.nominal");
}

void Plugin::read_extensions() {
  if (table_.extension == nullptr) return;
  if (const void* table = table_.extension(table_.instance, BP_EXTENSION_CAPTURE)) {
    capture_ = read_struct(static_cast<const bp_capture*>(table), "bp_capture");
    require(capture_.begin, "bp_capture", ".begin");
    require(capture_.end, "bp_capture", ".end");
    require(capture_.replay, "bp_capture", ".replay");
    require(capture_.release, "bp_capture", ".release");
  }
  if (const void* table = table_.extension(table_.instance, BP_EXTENSION_RANGES)) {
    ranges_ = read_struct(static_cast<const bp_ranges*>(table), "bp_ranges");
    require(ranges_.push, "bp_ranges", ".push");
    require(ranges_.pop, "bp_ranges", ".pop");
  }
  if (const void* table = table_.extension(table_.instance, BP_EXTENSION_CONTROL)) {
    const bp_control control = read_struct(static_cast<const bp_control*>(table), "bp_control");
    require(control.connect, "bp_control", ".connect");
    control.connect(control.user, control_services());
  }
  if (const void* table = table_.extension(table_.instance, BP_EXTENSION_EXCHANGE)) {
    exchange_ = read_struct(static_cast<const bp_exchange*>(table), "bp_exchange");
    if (table_.queues == nullptr) refuse("bp_plugin.queues is NULL, but bp_exchange needs it");
    require(exchange_.enter, "bp_exchange", ".enter");
    require(exchange_.leave, "bp_exchange", ".leave");
    require(exchange_.record, "bp_exchange", ".record");
    require(exchange_.wait, "bp_exchange", ".wait");
    require(exchange_.finish, "bp_exchange", ".finish");
  }
}

bp_device_info Plugin::read_device(const bp_device_info* device, const std::string& place) const {
  bp_device_info info = read_struct(device, place);
  require(info.id, place, ".id");
  if (info.description == nullptr) info.description = "";
  if (table_.memory == nullptr) info.traits |= BP_DEVICE_HOST_MEMORY;
  return info;
}

std::vector<ListedDevice> Plugin::enumerate() {
  if (table_.devices == nullptr) {
    const bp_device_info info{.size = sizeof info,
                              .id = table_.name,
                              .description = "",
                              .priority = 1,
                              .traits = BP_DEVICE_HOST_MEMORY,
                              .dtypes = kAnyDType,
                              .memory_total = 0,
                              .dlpack_type = 0,
                              .ordinal = 0};
    return {{info, nullptr}};
  }
  if (!listing_) {
    Listing answer;
    answer.status = devices_.enumerate(table_.instance, &answer.devices, &answer.count);
    // Memory may be had later, so that is not an answer to remember.
    if (answer.status == BP_OUT_OF_MEMORY)
      check_status(answer.status, name(), " cannot list its devices");
    listing_ = answer;
    if (answer.status != BP_OK) listing_->reason = take_plugin_message();
  }
  const auto& [status, devices, count, reason] = *listing_;
  if (status == BP_MISSING_LIBRARY) throw PluginFault{PluginState::missing_library, reason};
  if (status == BP_UNAVAILABLE) throw PluginFault{PluginState::no_driver, reason};
  if (status == BP_UNSUPPORTED) throw PluginFault{PluginState::no_devices, reason};
  if (status != BP_OK) throw PluginFault{PluginState::failed, reason};
  if (count == 0) throw PluginFault{PluginState::no_devices, "it lists none"};
  require_list(devices, count, "the list from bp_devices.enumerate", "");
  std::vector<ListedDevice> listed;
  for (size_t i = 0; i < count; ++i) {
    listed.push_back({read_device(devices[i], concat("devices[", i, "]")), devices[i]});
  }
  return listed;
}

}  // namespace bp
