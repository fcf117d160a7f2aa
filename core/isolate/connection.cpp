#include "isolate/connection.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <list>
#include <map>

#include "abi/proxy.hpp"
#include "base/error.hpp"
#include "isolate/channel.hpp"
#include "isolate/process.hpp"

namespace bp::isolate {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr size_t kDefaultTimeout = 60;
constexpr size_t kLongestTimeout = 1'000'000;
/// How often a waiting thread looks at the process, and at the caller's wish to stop.
constexpr auto kSlice = 20ms;
/// A slice counts for no more, so that the time for which the host was suspended is not a hang.
constexpr auto kLongestSlice = 250ms;
/// For a process to end once its sockets are closed, or its plugin is destroyed.
constexpr auto kGrace = 5s;
constexpr size_t kNotesAtOnce = 1024;
constexpr size_t kKeptWords = 4096;

struct Hung : std::exception {};

}  // namespace

std::chrono::seconds read_timeout(const Options& options) {
  return std::chrono::seconds(
      option_count(options, "isolate_timeout", kDefaultTimeout, kLongestTimeout));
}

std::function<std::string(size_t)> during(const char* text) {
  return [text](size_t /*begun*/) { return text; };
}

/// A channel, and what its other end has been told.
struct Connection::Line {
  explicit Line(int socket) : channel(socket) {}

  Channel channel;
  std::shared_ptr<Progress> progress;
  bool attached = false;
  std::map<uint64_t, std::weak_ptr<const SharedFile>> files;
};

/// What goes when the process is lost, and the last request has noticed.
struct Connection::Live {
  Live(const std::string& program, std::pair<int, int> sockets)
      : control(sockets.first), process(program, sockets.second) {}

  /// Returns false if no more can come.
  bool read_notes(const Log& log) {
    struct {
      Note note;
      std::array<char, Note::kLongestText> text;
    } packet;
    for (size_t i = 0; i < kNotesAtOnce; ++i) {
      const ssize_t size = recv(control.get(), &packet, sizeof packet, MSG_DONTWAIT);
      if (size <= 0) return size < 0 && errno == EAGAIN;
      if (std::cmp_less(size, sizeof(Note))) continue;
      const auto [type, number] = packet.note;
      const int low_byte = static_cast<unsigned char>(number);
      if (type == Note::kLog) log.write(number, {packet.text.data(), size - sizeof(Note)});
      if (type == Note::kSignal && low_byte < NSIG) last_words = W_EXITCODE(0, low_byte);
      if (type == Note::kExit) last_words = W_EXITCODE(low_byte, 0);
    }
    return true;
  }

  void open_line(std::list<Line>& lines) {
    const std::shared_ptr<void> block = shared_block(sizeof(Progress), SharedUse::work);
    const auto [ours, theirs] = socket_pair(SOCK_STREAM);
    const Descriptor sent(theirs);
    try {
      lines.emplace_back(ours).progress = {block, new (block.get()) Progress{}};
    } catch (...) {
      close(ours);
      throw;
    }
    // If this fails, the new channel is found closed.
    send_with(control.get(), std::array{std::string_view("+")}, theirs, MSG_DONTWAIT);
  }

  Descriptor control;
  Process process;
  std::list<Line> idle;
  std::atomic<int> last_words = -1;  ///< A wait status, by the process's own account.
};

/// One request on one line.
class Connection::Turn {
 public:
  Turn(Connection& connection, Live& live, Line& line, const Exchange& exchange)
      : connection_(connection),
        live_(live),
        line_(line),
        exchange_(exchange),
        outer_(std::exchange(innermost, this)) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { innermost = outer_; }

  /// A request from inside a service must reach the thread that asked, as it may hold the device.
  static Line* line_in_service(const Connection& connection) {
    const Turn* turn = innermost;
    while (turn != nullptr && &turn->connection_ != &connection) turn = turn->outer_;
    return turn != nullptr && turn->serving_ ? &turn->line_ : nullptr;
  }

  /// Returns the failure, if the plugin has reported one or the caller has asked to stop.
  std::optional<Error> take(const Message& message) {
    if (exchange_.steps > 0) post_terms(*line_.progress);
    send(message);
    for (Words words;;) {
      line_.channel.receive(words, wait_);
      Reader reader(words);
      const auto kind = reader.as<Kind>();
      if (kind == Kind::done) return conclude(reader);
      send(serve(kind, reader));
      if (words.capacity() > kKeptWords) words = Words();
    }
  }

  size_t begun() const { return std::min<uint64_t>(line_.progress->begun, exchange_.steps + 1); }

 private:
  static void post_terms(Progress& progress) {
    const RunControl* run = current_duty().run;
    progress.begun = 0;
    progress.threads = run == nullptr ? 0 : run->threads();
    progress.level = run == nullptr ? kNormalLevel : run->level();
    progress.cancel = 0;
  }

  void send(const Message& message) {
    std::erase_if(line_.files, [&](const auto& known) {
      const bool gone = known.second.expired();
      if (gone) line_.channel.send(Message(Kind::unmap).put(known.first), wait_);
      return gone;
    });
    if (!std::exchange(line_.attached, true))
      send(Message(Kind::attach).put_place(find_shared(line_.progress.get())));
    for (const auto& file : message.files()) {
      if (!line_.files.try_emplace(file->id, file).second) continue;
      line_.channel.send(Message(Kind::map).put(file->id, file->size, file->constant), wait_,
                         file->descriptor);
    }
    line_.channel.send(message, wait_);
  }

  Message serve(Kind service, Reader& arguments) {
    if (!exchange_.serve) throw Malformed();
    Message answer(Kind::answer);
    answer.put(BP_OK).put_text("");
    serving_ = true;
    try {
      exchange_.serve(service, arguments, answer);
    } catch (const Error& error) {
      answer.restart(1);
      answer.put(error.status()).put_text(error.what());
    }
    serving_ = false;
    return answer;
  }

  std::optional<Error> conclude(Reader& reply) {
    try {
      read_status(reply);
    } catch (const Error& error) {
      return stopped_ ? stopped_ : error;
    }
    if (exchange_.read) exchange_.read(reply);
    return stopped_;
  }

  void wait(short events) {
    for (;;) {
      std::array<pollfd, 2> sockets{{{line_.channel.socket(), events, 0},
                                     {has_notes_ ? live_.control.get() : -1, POLLIN, 0}}};
      const Clock::time_point start = Clock::now();
      poll(sockets.data(), sockets.size(), kSlice.count());
      if (sockets[1].revents != 0) has_notes_ = live_.read_notes(connection_.host_->log);
      waited_ += std::min<Clock::duration>(Clock::now() - start, kLongestSlice);
      if (const size_t now = begun(); now > seen_) {
        seen_ = now;
        waited_ = {};
      }
      if (connection_.timeout_ > 0s && waited_ > connection_.timeout_) throw Hung();
      if (sockets[0].revents != 0) return;
      // What the plugin has started may keep the socket open.
      if (live_.process.has_ended()) throw Closed();
      if (exchange_.stoppable && !stopped_) poll_caller();
    }
  }

  void poll_caller() {
    try {
      PollWhileWaiting::poll();
    } catch (const Error& error) {
      stopped_ = error;
      std::atomic_ref(line_.progress->cancel).store(1);
    }
  }

  static constinit inline thread_local const Turn* innermost = nullptr;

  Connection& connection_;
  Live& live_;
  Line& line_;
  const Exchange& exchange_;
  const Turn* outer_;
  const Channel::Wait wait_ = [this](short events) { wait(events); };
  bool serving_ = false;
  bool has_notes_ = true;
  size_t seen_ = 0;
  Clock::duration waited_{};  ///< Since the step `seen_` began.
  std::optional<Error> stopped_;
};

Connection::Connection(const std::string& program, std::string name, std::shared_ptr<Host> host)
    : name_(std::move(name)),
      host_(std::move(host)),
      timeout_(read_timeout(host_->options)),
      hung_(concat("hung for ", timeout_.count(), " s")),
      live_(std::make_shared<Live>(program, socket_pair(SOCK_SEQPACKET))) {}

Connection::~Connection() {
  release(Kind::stop, {}, "while it was being destroyed");
  if (const std::shared_ptr<Live> held = live()) held->process.await(kGrace);
}

std::shared_ptr<Connection::Live> Connection::live() {
  if (depth_ != fork_depth()) return nullptr;
  const std::lock_guard lock(mutex_);
  return live_;
}

void Connection::request(const Message& message, const Exchange& exchange) {
  const std::shared_ptr<Live> held = live();
  if (!held) fail(BP_UNAVAILABLE, loss());
  std::list<Line> borrowed;
  Line* line = Turn::line_in_service(*this);
  if (line == nullptr) {
    {
      const std::lock_guard lock(mutex_);
      if (!held->idle.empty()) borrowed.splice(borrowed.end(), held->idle, held->idle.begin());
    }
    if (borrowed.empty()) held->open_line(borrowed);
    line = &borrowed.front();
  }
  Turn turn(*this, *held, *line, exchange);
  std::optional<Error> failure;
  const auto give_up = [&](std::string_view how, const char* advice = "") {
    std::string when;
    try {
      when = exchange.when(turn.begun()) + advice;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it must end all the same.
    }
    fail(BP_UNAVAILABLE, lose(how, when));
  };
  try {
    failure = turn.take(message);
  } catch (const Closed&) {
    give_up(held->process.await(kGrace) ? "" : "closed its connection to the host");
  } catch (const Hung&) {
    give_up(hung_, ", and was killed; see isolate_timeout");
  } catch (const Malformed&) {
    give_up("sent a malformed message", ", and was killed");
  } catch (...) {
    // The line is in the middle of a request, and the process may still use the caller's memory.
    give_up("was killed because the host ran out of memory");
  }
  {
    const std::lock_guard lock(mutex_);
    held->idle.splice(held->idle.begin(), borrowed);
  }
  if (failure) throw Error(*failure);
}

uint64_t Connection::request_word(const Message& message, const char* when) {
  uint64_t word = 0;
  request(message, {during(when), [&](Reader& results) { word = results.word(); }});
  return word;
}

void Connection::release(Kind kind, std::initializer_list<uint64_t> handles,
                         const char* when) noexcept {
  try {
    if (!live()) return;
    Message message(kind);
    for (const uint64_t handle : handles) message.put(handle);
    request(message, {during(when)});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `lose` has logged it.
  }
}

std::string Connection::loss() {
  if (depth_ != fork_depth()) {
    return concat("the isolated plugin ", quote(name_), " was started before this process forked; ",
                  "make programs after the fork");
  }
  const std::shared_ptr<Live> held = live();
  return held && !held->process.has_ended() ? "" : lose("", "");
}

std::string Connection::lose(std::string_view how, const std::string& when) {
  std::shared_ptr<Live> held;
  std::unique_lock ending(ending_);
  {
    const std::lock_guard lock(mutex_);
    held.swap(live_);
  }
  const std::optional<int> status = held ? held->process.end() : std::nullopt;
  if (when_.empty()) when_ = when;
  if (held) {
    how_ = !how.empty() ? std::string(how) : status ? describe_end(*status) : "ended";
    // The last of them may say why.
    held->read_notes(host_->log);
    if (how.empty() && !status && held->last_words >= 0) how_ = describe_end(held->last_words);
  }
  std::string loss =
      concat("the plugin ", quote(name_), " ", how_, " ", when_.empty() ? "between calls" : when_);
  ending.unlock();
  if (held) host_->log.write(BP_LOG_WARNING, loss);
  return loss;
}

}  // namespace bp::isolate
