#include "cache/keys.hpp"

#include <algorithm>

#include "abi/plugin.hpp"
#include "io/file.hpp"
#include "loader/build_id.hpp"

namespace bp {
namespace {

void add_type(Hasher& hasher, const bp_value& value) {
  hasher.add(value.dtype).add(value.flags).add(value.rank);
  hasher.add(value.shape, std::max(value.rank, 0));
}

void add_elements(Hasher& hasher, const bp_value& value) {
  const Shape shape(value.shape, value.shape + value.rank);
  hasher.add(static_cast<const char*>(value.buffer) + value.offset,
             byte_count(static_cast<DType>(value.dtype), shape));
}

void add_attribute(Hasher& hasher, const bp_attribute& attribute) {
  hasher.add(attribute.name).add(attribute.kind).add(attribute.count);
  if (attribute.kind == BP_ATTR_INTS) {
    hasher.add(attribute.ints, attribute.count);
  } else if (attribute.kind == BP_ATTR_FLOATS) {
    hasher.add(attribute.floats, attribute.count);
  } else if (attribute.kind == BP_ATTR_STRINGS) {
    for (const char* text : std::span(attribute.strings, attribute.count)) hasher.add(text);
  } else {
    add_type(hasher, *attribute.tensor);
    add_elements(hasher, *attribute.tensor);
  }
}

void add_node(Hasher& hasher, const bp_node& node) {
  hasher.add(node.domain).add(node.op).add(node.flags);
  hasher.add(node.inputs, node.num_inputs).add(node.outputs, node.num_outputs);
  hasher.add(node.num_attributes);
  for (const bp_attribute* attribute : std::span(node.attributes, node.num_attributes))
    add_attribute(hasher, *attribute);
}

/// The start of a text, as far as any file system would take it in a name.
std::string_view first_word(std::string_view text) {
  constexpr size_t kLongest = 32;
  constexpr char kPlain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  return text.substr(0, std::min(text.find_first_not_of(kPlain), kLongest));
}

}  // namespace

Digest GraphCache::computed_digest(const Node& node, ValueId value) const {
  Hasher hasher;
  add_node(hasher, *AbiGraph(graph_, node, nullptr).nodes()[0]);
  for (const ValueId input : node.inputs) {
    if (input != kAbsent) hasher.add(digests_.at(input));
  }
  return hasher.add(std::ranges::find(node.outputs, value) - node.outputs.begin()).finish();
}

Digest GraphCache::constant_digest(ValueId value) {
  const std::scoped_lock lock(mutex_);
  if (!uses_) uses_ = std::make_unique<Uses>(graph_);
  for (std::vector<ValueId> open{value}; !open.empty();) {
    const ValueId next = open.back();
    if (digests_.contains(next)) {
      open.pop_back();
      continue;
    }
    const Value& known = graph_[next];
    const Node* node = known.data ? nullptr : &graph_.nodes.at(uses_->producer[next]);
    for (size_t i = 0; node != nullptr && i < node->inputs.size(); ++i) {
      const ValueId input = node->inputs[i];
      if (input != kAbsent && !digests_.contains(input)) open.push_back(input);
    }
    if (open.back() != next) continue;
    const Shape shape = known.facts.fixed_shape().value();
    Hasher hasher;
    hasher.add(static_cast<int64_t>(known.facts.dtype)).add(shape.data(), shape.size());
    hasher.add(node == nullptr ? "stored" : "computed");
    hasher.add(node == nullptr ? cache_.weight_digest(known.data) : computed_digest(*node, next));
    digests_.emplace(next, hasher.finish());
  }
  return digests_.at(value);
}

Cache& CachingServices::cache_for(int32_t scope) const {
  if (scope != BP_CACHE_KERNEL && scope != BP_CACHE_DEVICE)
    fail(BP_INVALID, scope, " is not a scope of the cache");
  if (cache_ == nullptr) fail(BP_UNSUPPORTED, "the application has named no cache");
  return cache_->cache();
}

/// All that the plugin can see of the call, and the options that may change what it makes of it.
Digest CachingServices::work_digest() const {
  Hasher hasher;
  hasher.add(BP_OPSET).add(step_.grouped ? 1 : 0).add(std::ssize(abi_.nodes()));
  for (const bp_node* node : abi_.nodes()) add_node(hasher, *node);
  for (size_t i = 0; i < abi_.entries().size(); ++i) {
    const bp_value& value = frame_[i];
    add_type(hasher, value);
    if ((value.flags & BP_VALUE_CONSTANT) != 0) {
      hasher.add(cache_->constant_digest(abi_.entries()[i].value));
    } else if ((value.flags & BP_VALUE_HOST) != 0) {
      hasher.add(value.buffer != nullptr ? 1 : 0);
      if (value.buffer != nullptr) add_elements(hasher, value);
    }
  }
  const Options& options = cache_->cache().options();
  hasher.add(option_text(options, "precision", "exact"));
  for (const std::string& key : device_.plugin().option_keys()) {
    if (options.contains(key)) hasher.add(key).add(options.at(key));
  }
  return hasher.finish();
}

Cache::Key CachingServices::key(int32_t scope, std::string_view name) {
  const Plugin& plugin = device_.plugin();
  Hasher hasher;
  hasher.add(plugin.name()).add(plugin.version()).add(device_.target().info.description);
  // An author may well rebuild a plugin and keep its version.
  const auto* code = reinterpret_cast<const void*>(step_.kernel.run);
  const Proxy* proxy = plugin.proxy();
  hasher.add(cache_->cache().build_digest(proxy != nullptr ? proxy->build_id() : build_id(code)));
  hasher.add(scope).add(name);
  std::string label = concat(first_word(plugin.name()), "-", first_word(name));
  if (scope == BP_CACHE_KERNEL) {
    const std::scoped_lock lock(mutex_);
    if (!work_) work_ = work_digest();
    hasher.add(*work_);
    const auto lead = std::ranges::find(step_.nodes, step_.lead) - step_.nodes.begin();
    label += concat("-", first_word(abi_.nodes()[step_.grouped ? lead : 0]->op));
    if (abi_.nodes().size() > 1) label += concat("+", abi_.nodes().size() - 1);
  }
  return {hasher.finish(), std::move(label)};
}

std::optional<std::string_view> CachingServices::cache_get(int32_t scope, std::string_view name) {
  std::optional<Bytes> blob = cache_for(scope).get([&] { return key(scope, name); });
  if (!blob) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  return view(blobs_.emplace_back(std::move(*blob)));
}

void CachingServices::cache_put(int32_t scope, std::string_view name, std::string_view blob) {
  cache_for(scope).put([&] { return key(scope, name); }, blob);
}

}  // namespace bp
