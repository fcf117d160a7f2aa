#include "child/session.hpp"

#include <sys/mman.h>

#include "abi/plugin_call.hpp"
#include "child/notes.hpp"
#include "loader/build_id.hpp"
#include "loader/library.hpp"
#include "output/descriptor.hpp"

namespace bp::isolate {
namespace {

template <class Pointer>
uint64_t bit_if(Pointer slot, Slot bit) {
  return slot != nullptr ? uint64_t{bit} : 0;
}

void put_device(Message& reply, const bp_device_info& info) {
  reply.put_text(info.id).put_text(info.description);
  reply.put(info.priority, info.traits, info.dtypes, info.memory_total, info.ordinal);
}

void put_fault(Message& reply, const PluginFault& fault) {
  reply.put(fault.state, fault.blames_options).put_text(fault.what());
}

}  // namespace

std::unique_lock<std::recursive_mutex> OpenDevice::serialize() {
  if ((listed.info.traits & BP_DEVICE_CONCURRENT) != 0) return {};
  return std::unique_lock(calls);
}

uint64_t slots_of(const bp_kernel& kernel) {
  return bit_if(kernel.check, kCheck) | bit_if(kernel.specialize, kSpecialize);
}

void check(bp_status status) {
  if (status != BP_OK)
    fail(status > BP_OK ? std::min<bp_status>(status, BP_FAILED) : BP_FAILED,
         take_plugin_message());
}

void Session::load(Reader& request, Message& reply) {
  const std::string path = request.text();
  const size_t threads = request.word();
  Options options;
  for (size_t left = request.count(); left > 0; --left) {
    const std::string key = request.text();
    options[key] = request.text();
  }
  try {
    const Plugin::Entry entry = load_entry_point(path);
    host_ = std::make_shared<Host>(std::move(options), note_log, this, threads);
    plugin_ = std::make_shared<Plugin>(entry, host_);
    describe(entry, reply.put(PluginState::ready));
  } catch (const PluginFault& fault) {
    put_fault(reply, fault);
  }
}

/// The rows go as the plugin gave them: the host brings them up to date.
void Session::describe(Plugin::Entry entry, Message& reply) {
  const bp_plugin& table = plugin_->table();
  reply.put_text(table.name).put_text(plugin_->version());
  reply.put(bit_if(table.group, kGroup) | bit_if(table.claim, kClaim) |
            bit_if(table.memory, kMemory) | bit_if(plugin_->memory().available, kAvailable) |
            bit_if(table.queues, kQueues) | bit_if(plugin_->capture().begin, kCapture) |
            bit_if(plugin_->devices().nominal, kNominalDevice));
  const std::vector<std::string_view> parts = build_id(reinterpret_cast<const void*>(entry));
  reply.put(parts.size());
  for (const std::string_view part : parts) reply.put_text(part);
  reply.put(table.num_options);
  for (const char* key : std::span(table.options, table.num_options)) reply.put_text(key);
  reply.put(table.num_ops);
  for (const bp_op* original : std::span(table.ops, table.num_ops)) {
    const bp_op row = sized_copy(original);
    const bp_kernel& kernel = kernels_.emplace_back(sized_copy(row.kernel));
    reply.put_text(row.domain == nullptr ? "" : row.domain).put_text(row.name);
    reply.put(row.version, row.flags).put_array(row.dtypes, row.num_dtypes);
    reply.put(row.host_inputs, row.overwritable_inputs,
              slots_of(kernel) | bit_if(row.infer, kInfer));
  }
  if (plugin_->nominal()) put_device(reply, *plugin_->nominal());
}

void Session::list(Message& reply) {
  const std::lock_guard lock(listing_);
  try {
    const std::vector<ListedDevice> devices = plugin_->enumerate();
    reply.put(PluginState::ready, devices.size());
    for (const ListedDevice& device : devices) put_device(reply, device.info);
  } catch (const PluginFault& fault) {
    put_fault(reply, fault);
  }
}

ListedDevice Session::read_device(Reader& request) {
  const uint64_t number = request.word();
  const std::string_view id = request.text();
  if (number == kNominal) return {plugin_->nominal().value(), nullptr};
  const std::lock_guard lock(listing_);
  try {
    if (listed_.empty()) listed_ = plugin_->enumerate();
  } catch (const PluginFault& fault) {
    fail(BP_UNAVAILABLE, "its devices are gone: ", fault.what());
  }
  if (number < listed_.size() && listed_[number].info.id == id) return listed_[number];
  for (const ListedDevice& device : listed_) {
    if (device.info.id == id) return device;
  }
  fail(BP_UNAVAILABLE, "the device ", quote(id), " is gone");
}

bp_kernel Session::kernel(uint32_t number) {
  const std::lock_guard lock(mutex_);
  return kernels_.at(number);
}

uint32_t Session::number_of(const bp_kernel& kernel) {
  const std::string bytes(reinterpret_cast<const char*>(&kernel), sizeof kernel);
  const std::lock_guard lock(mutex_);
  if (const auto found = proposed_.find(bytes); found != proposed_.end()) return found->second;
  kernels_.push_back(kernel);
  return proposed_[bytes] = static_cast<uint32_t>(kernels_.size() - 1);
}

void Session::map(Reader& message, int descriptor) {
  const Descriptor closed_afterwards(descriptor);
  const uint64_t id = message.word();
  const size_t size = message.word();
  const bool constant = message.as<bool>();
  const std::lock_guard lock(mutex_);
  if (files_.contains(id)) return;
  if (char* start = map_shared_file(descriptor, size, !constant)) files_[id] = {start, size};
}

void Session::unmap(uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (const auto file = files_.extract(id)) munmap(file.mapped().data(), file.mapped().size());
}

char* Session::find_file(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(id);
  if (found == files_.end()) fail(BP_OUT_OF_MEMORY, "the plugin's process cannot map a tensor");
  return found->second.data();
}

}  // namespace bp::isolate
