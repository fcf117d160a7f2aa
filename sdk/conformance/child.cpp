#include "child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>

#include "output/text.hpp"

namespace backplane::conformance {
namespace {

[[noreturn]] void cannot_start() {
  throw std::system_error(errno, std::generic_category(), "cannot start a process for the cases");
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
    pollfd waiting{pipe_, POLLIN, 0};
    const int ready = poll(&waiting, 1, static_cast<int>(seconds * 1000));
    if (ready == 0) throw ChildLost("hung: no result after " + bp::number_text(seconds) + " s");
    char bytes[4096];
    const ssize_t count = ready < 0 ? -1 : read(pipe_, bytes, sizeof bytes);
    if (count > 0) {
      unread_.append(bytes, count);
    } else if (count == 0 || errno != EINTR) {
      const int status = reap();
      throw ChildLost(WIFSIGNALED(status)
                          ? std::string("crashed: ") + strsignal(WTERMSIG(status))
                          : "exited with status " + std::to_string(WEXITSTATUS(status)));
    }
  }
  const size_t end = unread_.find('\0');
  std::string message = unread_.substr(0, end);
  unread_.erase(0, end + 1);
  return message;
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
