#include "isolate/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/shared_memory.hpp"
#include "isolate/protocol.hpp"

namespace bp::isolate {
namespace {

using namespace std::chrono_literals;

/// A process that is stuck inside a driver may not die at all.
constexpr auto kLongestDeath = 10s;

/// System calls that older headers lack. They have these numbers on every architecture.
constexpr long kPidfdSendSignal = 424;
constexpr long kPidfdOpen = 434;

constexpr auto kFaults = std::to_array<std::pair<int, const char*>>({{SIGSEGV, "SIGSEGV"},
                                                                     {SIGBUS, "SIGBUS"},
                                                                     {SIGILL, "SIGILL"},
                                                                     {SIGFPE, "SIGFPE"},
                                                                     {SIGABRT, "SIGABRT"},
                                                                     {SIGTRAP, "SIGTRAP"},
                                                                     {SIGSYS, "SIGSYS"}});

/// Linux 6.15's struct pidfd_info, which older headers lack.
struct ExitInfo {
  static constexpr uint64_t kExit = 8;
  uint64_t mask = kExit;
  std::array<uint32_t, 13> others{};
  int32_t wait_status = 0;
};
constexpr unsigned long kGetInfo = _IOWR(0xFF, 11, ExitInfo);

pid_t spawn(const std::string& program, int control) {
  const Descriptor closed_afterwards(control);
  std::string host = concat(getpid());
  const std::array<char*, 4> arguments{const_cast<char*>(program.c_str()),
                                       const_cast<char*>(kProtocol), host.data(), nullptr};
  sigset_t all;
  sigset_t none;
  sigfillset(&all);
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, control, kControlDescriptor);
  pid_t pid = -1;
  if (error == 0)
    error = posix_spawn(&pid, program.c_str(), &actions, &attributes, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error == 0) return pid;
  fail(error == ENOMEM ? BP_OUT_OF_MEMORY : BP_UNAVAILABLE, "cannot start ", quote_path(program),
       ", which runs isolated plugins: ", std::generic_category().message(error));
}

}  // namespace

std::string describe_end(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return concat("exited with status ", WEXITSTATUS(wait_status));
  const int signal = WTERMSIG(wait_status);
  for (const auto& [fault, name] : kFaults) {
    if (fault == signal)
      return concat("crashed with signal ", signal, " (", name, ", ", strsignal(signal), ")");
  }
  return concat("was killed by signal ", signal, " (", strsignal(signal), ")");
}

Process::Process(const std::string& program, int control)
    : pid_(spawn(program, control)),
      handle_(above_standard_streams(static_cast<int>(syscall(kPidfdOpen, pid_, 0)))),
      depth_(fork_depth()) {}

Process::~Process() {
  if (depth_ == fork_depth()) end();
}

bool Process::has_ended() const {
  siginfo_t info{};
  return reaped_ || waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 ||
         info.si_pid != 0;
}

bool Process::await(std::chrono::milliseconds limit) const {
  std::chrono::microseconds waited{0};
  while (!has_ended()) {
    if (waited >= limit) return false;
    const auto pause = std::clamp<std::chrono::microseconds>(waited / 4, 100us, 20ms);
    std::this_thread::sleep_for(pause);
    waited += pause;
  }
  return true;
}

/// A host that ignores SIGCHLD, or waits for any child, frees the pid for another process.
bool Process::has_its_pid() const {
  siginfo_t info{};
  if (reaped_ || waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return false;
  return syscall(kPidfdSendSignal, handle_.get(), 0, nullptr, 0) == 0 || errno != ESRCH;
}

std::optional<int> Process::status_after_reaping() const {
  constexpr int kTries = 100;
  for (int tries = 0; tries < kTries; ++tries) {
    ExitInfo info;
    if (ioctl(handle_.get(), kGetInfo, &info) != 0) break;
    if ((info.mask & ExitInfo::kExit) != 0) return info.wait_status;
    std::this_thread::sleep_for(1ms);
  }
  return std::nullopt;
}

std::optional<int> Process::end() {
  if (reaped_) return std::nullopt;
  int status = 0;
  bool reaped_here = false;
  if (has_its_pid()) {
    kill(-pid_, SIGKILL);
    kill(pid_, SIGKILL);
    await(kLongestDeath);
    reaped_here = waitpid(pid_, &status, WNOHANG) == pid_;
  }
  reaped_ = true;
  return reaped_here ? status : status_after_reaping();
}

}  // namespace bp::isolate
