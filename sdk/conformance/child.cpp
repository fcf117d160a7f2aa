#include "child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>
#include <system_error>

#include "output/text.hpp"

namespace backplane::conformance {
namespace {

[[noreturn]] void cannot_start() {
  throw std::system_error(errno, std::generic_category(), "cannot start a process for the cases");
}

using Clock = std::chrono::steady_clock;

constexpr std::string_view kExiting = "exiting";

/// What the child is doing. The parent reads the text only once the child is dead.
struct Stage {
  std::atomic<Clock::time_point> start;
  char text[256];
};

/// In memory that every child shares with this process.
Stage& stage() {
  static Stage* const shared = [] {
    void* page =
        mmap(nullptr, sizeof(Stage), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) cannot_start();
    return new (page) Stage{};
  }();
  return *shared;
}

/// Messages are text, and each ends with its NUL.
void send_on(int pipe, const char* message) {
  std::fflush(stdout);
  for (size_t left = std::strlen(message) + 1; left > 0;) {
    const ssize_t written = write(pipe, message, left);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) _exit(1);
    message += written;
    left -= written;
  }
}

[[noreturn]] void be_child(const std::function<void(const Child::Send&)>& work, int pipe) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A kernel that always crashes would otherwise leave a core file for each of its cases.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  work([pipe](const std::string& message) { send_on(pipe, message.c_str()); });
  _exit(0);
}

}  // namespace

Child::Child(const std::function<void(const Send&)>& work) {
  stage();
  announce("starting");
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) cannot_start();
  pid_ = fork();
  if (pid_ == 0) {
    close(ends[0]);
    be_child(work, ends[1]);
  }
  close(ends[1]);
  pipe_ = ends[0];
  if (pid_ < 0) {
    close(pipe_);
    cannot_start();
  }
}

Child::~Child() {
  reap();
  close(pipe_);
}

std::string Child::receive(double seconds) {
  while (unread_.find('\0') == std::string::npos) {
    const bool hung = !wait(seconds);
    char bytes[4096];
    const ssize_t count = hung ? 0 : read(pipe_, bytes, sizeof bytes);
    if (count > 0) unread_.append(bytes, count);
    if (count > 0 || (count < 0 && errno == EINTR)) continue;
    const int status = reap();
    if (WIFEXITED(status) && stage().text == kExiting) return "";
    std::string end = bp::concat("exited with status ", WEXITSTATUS(status));
    if (WIFSIGNALED(status)) end = bp::concat("crashed (", strsignal(WTERMSIG(status)), ")");
    if (hung) end = bp::concat("hung for ", bp::number_text(seconds), " s");
    throw ChildLost(bp::concat(end, " while ", stage().text), hung);
  }
  const size_t end = unread_.find('\0');
  std::string message = unread_.substr(0, end);
  unread_.erase(0, end + 1);
  return message;
}

void Child::announce(std::string_view text) noexcept {
  Stage& current = stage();
  current.text[text.copy(current.text, sizeof current.text - 1)] = '\0';
  extend();
}

void Child::extend() noexcept { stage().start = Clock::now(); }

void Child::leave() {
  announce(kExiting);
  std::exit(0);
}

bool Child::wait(double seconds) const {
  // The child may have been blocked on a full pipe until now.
  const Clock::time_point asked = Clock::now();
  for (;;) {
    const std::chrono::duration<double> spent =
        Clock::now() - std::max(asked, stage().start.load());
    if (spent.count() >= seconds) return false;
    pollfd waiting{pipe_, POLLIN, 0};
    if (poll(&waiting, 1, 1 + static_cast<int>((seconds - spent.count()) * 1000)) > 0) return true;
  }
}

int Child::reap() {
  int status = 0;
  if (pid_ <= 0) return status;
  kill(pid_, SIGKILL);
  while (waitpid(pid_, &status, 0) < 0 && errno == EINTR) {
  }
  pid_ = -1;
  return status;
}

}  // namespace backplane::conformance
