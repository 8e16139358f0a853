#include "env/process/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <cerrno>
#include <cstdio>
#include <span>

#include "env/base/error.h"

// Boost.Process is used from its headers alone, because its shared library loads ICU at every
// start. Its launcher then lacks two definitions, which follow. The namespace is renamed so that
// they cannot meet those of the real library in a user's program.
// NOLINTBEGIN(readability-identifier-naming)
#define BOOST_PROCESS_USE_STD_FS
#define v2 v2_in_xlaunch
#include <boost/process/v2/posix/vfork_launcher.hpp>
#undef v2

namespace boost::process {
inline namespace v2_in_xlaunch {

// The library's own handle needs a pidfd or takes over SIGCHLD. Our callers reap by waitpid(2).
template <typename Executor>
struct basic_process {
  explicit basic_process(const Executor& /*executor*/, pid_t /*pid*/ = 0) {}
};

// xlaunch opens its own descriptors with FD_CLOEXEC, and passes on those that it was given.
void posix::detail::close_all(const std::vector<int>& /*whitelist*/, error_code& /*ec*/) {}

}  // namespace v2_in_xlaunch
}  // namespace boost::process
// NOLINTEND(readability-identifier-naming)

namespace xlaunch {
namespace {

constexpr size_t capture_limit_bytes = size_t{64} << 20;

constexpr std::pair<int, std::string_view> signal_names[] = {
    {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
    {SIGTRAP, "SIGTRAP"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
    {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"},
    {SIGPIPE, "SIGPIPE"}, {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGURG, "SIGURG"},
    {SIGXCPU, "SIGXCPU"}, {SIGXFSZ, "SIGXFSZ"}, {SIGPWR, "SIGPWR"},   {SIGSYS, "SIGSYS"}};

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> entries_of(const Variables& variables) {
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

void reset_signals(Signals signals) {
  if (signals == Signals::inherited) return;
  for (const int signal : write_error_signals) ::signal(signal, SIG_DFL);
  sigset_t blocked;
  ::sigemptyset(&blocked);
  if (signals == Signals::user_deferred) {
    for (const int signal : {SIGUSR1, SIGUSR2}) ::sigaddset(&blocked, signal);
  }
  ::pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
}

void remove_signal_handlers() {
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) ::signal(signal, SIG_DFL);
  }
}

// Boost.Process's initializer for a SpawnRequest. Until the child executes its program it shares
// our memory, so it must neither allocate nor run our signal handlers. The calling thread therefore
// blocks all signals while this object exists.
class ChildSetup {
 public:
  explicit ChildSetup(const SpawnRequest& request) : request_(request) {
    for (const int cpu : request.cpus) {
      cpus_.resize(std::max<size_t>(cpus_.size(), cpu / CPU_SETSIZE + 1));
      CPU_SET_S(cpu, cpus_bytes(), cpus_.data());
    }
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &callers_mask_);
  }
  ChildSetup(const ChildSetup&) = delete;
  ChildSetup& operator=(const ChildSetup&) = delete;
  ~ChildSetup() { ::pthread_sigmask(SIG_SETMASK, &callers_mask_, nullptr); }

  // Runs in the child.
  boost::system::error_code on_exec_setup(const auto& /*launcher*/, const fs::path& /*program*/,
                                          const char* const* /*argv*/) const {
    if (request_.signals != Signals::inherited) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (::getppid() != parent_) ::_exit(1);
    }
    if (request_.own_session) ::setsid();
    if (!cpus_.empty()) ::sched_setaffinity(0, cpus_bytes(), cpus_.data());
    ::dup2(request_.input, STDIN_FILENO);
    ::dup2(request_.output, STDOUT_FILENO);
    ::dup2(request_.errors, STDERR_FILENO);
    remove_signal_handlers();
    ::pthread_sigmask(SIG_SETMASK, &callers_mask_, nullptr);
    reset_signals(request_.signals);
    return {};
  }

 private:
  size_t cpus_bytes() const { return cpus_.size() * sizeof(cpu_set_t); }

  const SpawnRequest& request_;
  std::vector<cpu_set_t> cpus_;
  pid_t parent_ = ::getpid();
  sigset_t callers_mask_{};
};

}  // namespace

Pipe Pipe::open() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("cannot make a pipe");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Exit Exit::from_wait_status(int wait_status) {
  if (WIFSIGNALED(wait_status)) return {.signal = WTERMSIG(wait_status)};
  return {.code = WEXITSTATUS(wait_status)};
}

pid_t spawn(const SpawnRequest& request) {
  const std::vector<std::string> entries = entries_of(request.environment);
  const std::vector<char*> environment = pointers_to(entries);
  boost::process::posix::vfork_launcher launcher;
  launcher.env = environment.data();
  boost::asio::io_context context;
  boost::system::error_code error;
  launcher(context, error, request.argv.front(), std::span(request.argv).subspan(1),
           ChildSetup(request));
  if (!error) return launcher.pid;
  errno = error.value();
  fail_with_errno(launcher.pid < 0 ? "cannot start a process"
                                   : "cannot execute " + request.argv.front());
}

Exit wait_for_exit(pid_t child) {
  int wait_status = 0;
  while (::waitpid(child, &wait_status, 0) < 0) {
    if (errno != EINTR) fail_with_errno("cannot wait for a child");
  }
  return Exit::from_wait_status(wait_status);
}

void replace_process(const SpawnRequest& request) {
  const std::vector<std::string> environment = entries_of(request.environment);
  std::fflush(nullptr);
  reset_signals(request.signals);
  ::execve(request.argv.front().c_str(), pointers_to(request.argv).data(),
           pointers_to(environment).data());
  fail_with_errno("cannot execute " + request.argv.front());
}

Variables current_environment() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return variables;
}

Captured run_and_capture(const std::vector<std::string>& argv, const Variables& variables) {
  ::signal(SIGCHLD, SIG_DFL);  // Inherited as ignored, it would discard the status.
  Pipe pipe = Pipe::open();
  SpawnRequest request{.argv = argv, .environment = variables, .output = pipe.write.get()};
  request.environment.merge(current_environment());
  const pid_t pid = spawn(request);
  pipe.write = Descriptor();

  Captured captured;
  std::array<char, 16384> block{};
  for (;;) {
    const ssize_t count = ::read(pipe.read.get(), block.data(), block.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) break;
    captured.output.append(block.data(), count);
    if (captured.output.size() > capture_limit_bytes) fail("{} prints without end", argv.front());
  }
  captured.exit = wait_for_exit(pid);
  return captured;
}

fs::path own_executable() {
  return fs::read_symlink("/proc/self/exe");
}

fs::path sibling_executable(std::string_view name) {
  fs::path path = own_executable().parent_path() / name;
  if (::access(path.c_str(), X_OK) != 0) {
    refuse(
        "{} is missing; for the training runtime, run `scripts/install PREFIX` in a clone of "
        "xlaunch",
        path.string());
  }
  return path;
}

void allow_descriptors(size_t count) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count) return;
  limit.rlim_cur = std::min<rlim_t>(count, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

std::string signal_name(int signal) {
  for (const auto& [number, name] : signal_names) {
    if (number == signal) return std::string(name);
  }
  return fmt::format("signal {}", signal);
}

std::optional<int> signal_number(std::string_view name) {
  for (const auto& [number, known] : signal_names) {
    if (known == name || known.substr(3) == name) return number;
  }
  return std::nullopt;
}

}  // namespace xlaunch
