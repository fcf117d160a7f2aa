// The program that an isolated plugin runs in. The library starts it; it is not for people.
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <thread>
#include <vector>

#include "base/options.hpp"
#include "child/notes.hpp"
#include "child/server.hpp"

namespace bp::isolate {
namespace {

constexpr int kWrongUsage = 2;
constexpr int kWatchMs = 100;
constexpr size_t kSmallestStack = size_t{8} << 20U;

[[noreturn]] void end_with_all_it_started() {
  if (getpgrp() == getpid()) kill(0, SIGKILL);
  _exit(EXIT_FAILURE);
}

/// A fork of the host keeps its sockets open, so the parent is watched as well. PR_SET_PDEATHSIG
/// would not do: it fires when the thread that started this process ends.
[[noreturn]] void watch_host(pid_t host) {
  pollfd control{kControlDescriptor, 0, 0};
  while (getppid() == host && poll(&control, 1, kWatchMs) <= 0) {
  }
  end_with_all_it_started();
}

/// Those that the host did not mark to be closed would stay open as long as this process lives.
void close_inherited() {
  std::vector<int> inherited;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    inherited.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : inherited) {
    if (descriptor > kControlDescriptor) close(descriptor);
  }
}

/// The plugin reads nothing of the host's input, and what it prints stays out of the host's output.
void set_streams() {
  fcntl(kControlDescriptor, F_SETFD, FD_CLOEXEC);
  const int null = above_standard_streams(open("/dev/null", O_RDWR | O_CLOEXEC));
  dup2(null, STDIN_FILENO);
  if (fcntl(STDERR_FILENO, F_GETFD) < 0) dup2(null, STDERR_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  close(null);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // This is a background process to the terminal, and whoever reads its output may have gone.
  for (const int signal : {SIGTTOU, SIGTTIN, SIGPIPE}) std::signal(signal, SIG_IGN);
}

/// Where the stack has no limit, a new thread gets far less than a program's first one has.
void widen_stacks() {
  pthread_attr_t attributes;
  size_t size = 0;
  if (pthread_getattr_default_np(&attributes) != 0) return;
  pthread_attr_getstacksize(&attributes, &size);
  pthread_attr_setstacksize(&attributes, std::max(size, kSmallestStack));
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

[[noreturn]] void serve(pid_t host) {
  close_inherited();
  set_streams();
  widen_stacks();
  note_the_end();
  // This thread may wait for a lock that a hung plugin holds, as it makes another.
  std::thread(watch_host, host).detach();
  Session session;
  for (std::array<char, 1> packet{};;) {
    int socket = -1;
    if (receive_with(kControlDescriptor, packet, socket) <= 0) end_with_all_it_started();
    if (socket >= 0) std::thread([&session, socket] { Server(session, socket).run(); }).detach();
  }
}

}  // namespace
}  // namespace bp::isolate

int main(int count, char** arguments) {
  const bool fits = count == 3 && std::string_view(arguments[1]) == bp::isolate::kProtocol;
  if (const std::optional<size_t> host = fits ? bp::parse_count(arguments[2]) : std::nullopt)
    bp::isolate::serve(static_cast<pid_t>(*host));
  std::fputs("This program is started by the libbackplane that it came with.\n", stderr);
  return bp::isolate::kWrongUsage;
}
