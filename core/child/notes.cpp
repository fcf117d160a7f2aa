#include "child/notes.hpp"

#include <sys/socket.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "child/session.hpp"
#include "isolate/channel.hpp"

namespace bp::isolate {
namespace {

pid_t own_pid = 0;

void send_note(Note note, std::string_view text, bool may_block) {
  // A plugin may fork.
  if (getpid() != own_pid) return;
  const std::array parts{std::string_view(reinterpret_cast<const char*>(&note), sizeof note),
                         text.substr(0, Note::kLongestText)};
  send_with(kControlDescriptor, parts, -1, may_block ? 0 : MSG_DONTWAIT);
}

}  // namespace

void note_log(void* user, bp_log_level level, const char* message) {
  send_note({Note::kLog, level}, message, static_cast<Session*>(user)->requests > 0);
}

void note_the_end() {
  own_pid = getpid();
  on_exit([](int status, void* /*user*/) { send_note({Note::kExit, status}, {}, false); }, nullptr);
  struct sigaction action{};
  action.sa_flags = SA_RESETHAND | SA_NODEFER;
  action.sa_handler = [](int signal) {
    send_note({Note::kSignal, signal}, {}, false);
    std::raise(signal);
  };
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS, SIGTERM})
    sigaction(signal, &action, nullptr);
}

}  // namespace bp::isolate
