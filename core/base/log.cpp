#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/callback_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <set>

#include "base/fork.hpp"
#include "output/text.hpp"

namespace bp {
namespace {

constexpr size_t kMaxRememberedKeys = 4096;
constexpr size_t kOff = BP_LOG_ERROR + 1;

// spdlog has our four levels in the same order, after its own `trace`.
spdlog::level::level_enum to_spdlog(size_t level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + level);
}

spdlog::sink_ptr make_sink(LogCallback callback, void* user) {
  if (callback == nullptr) return std::make_shared<spdlog::sinks::stderr_sink_st>();
  return std::make_shared<spdlog::sinks::callback_sink_st>(
      [callback, user](const spdlog::details::log_msg& message) {
        const std::string text(message.payload.data(), message.payload.size());
        callback(user, message.level - spdlog::level::debug, text.c_str());
      });
}

}  // namespace

struct Log::State {
  explicit State(spdlog::sink_ptr sink) : logger("backplane", std::move(sink)) {}

  spdlog::logger logger;
  bool to_stderr = false;
  CallMutex writing;
  LeafMutex remembering;
  std::set<std::string> keys;
};

Log::Log(const Options& options, LogCallback callback, void* user) {
  const size_t level = option_choice(options, "log", {"debug", "info", "warning", "error", "off"},
                                     callback == nullptr ? kOff : size_t{BP_LOG_INFO});
  if (level == kOff) return;
  state_ = std::make_unique<State>(make_sink(callback, user));
  state_->to_stderr = callback == nullptr;
  state_->logger.set_level(to_spdlog(level));
  // The default handler would print.
  state_->logger.set_error_handler([](const std::string&) {});
}

Log::~Log() = default;

void Log::write(bp_log_level level, std::string_view message) const noexcept {
  const auto severity = to_spdlog(std::clamp<bp_log_level>(level, BP_LOG_DEBUG, BP_LOG_ERROR));
  if (!state_ || !state_->logger.should_log(severity)) return;
  try {
    const std::string text = state_->to_stderr ? escape_controls(message) : std::string(message);
    const std::lock_guard lock(state_->writing);
    state_->logger.log(severity, spdlog::string_view_t(text.data(), text.size()));
  } catch (...) {  // NOLINT(bugprone-empty-catch): a lost message must not fail the work.
  }
}

void Log::write_once(bp_log_level level, const std::string& key, std::string_view message) {
  if (!state_) return;
  {
    const std::lock_guard lock(state_->remembering);
    if (state_->keys.size() >= kMaxRememberedKeys || !state_->keys.insert(key).second) return;
  }
  write(level, message);
}

void Log::close() noexcept {
  if (!state_) return;
  const std::lock_guard lock(state_->writing);
  state_->logger.set_level(spdlog::level::off);
}

}  // namespace bp
