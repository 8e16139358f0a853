#include "launcher/os/spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "env/base/error.h"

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

void reset_signals(const SpawnRequest& request) {
  for (const int signal : write_error_signals) ::signal(signal, SIG_DFL);
  sigset_t blocked;
  ::sigemptyset(&blocked);
  if (request.defers_user_signals) {
    for (const int signal : {SIGUSR1, SIGUSR2}) ::sigaddset(&blocked, signal);
  }
  ::sigprocmask(SIG_SETMASK, &blocked, nullptr);
}

// All that the child needs. Until it executes it shares our memory, and so must not allocate.
struct Child {
  const SpawnRequest& request;
  std::vector<char*> argv;
  std::vector<char*> environment;
  std::vector<cpu_set_t> cpus;
  pid_t parent = ::getpid();
  int error = 0;

  size_t cpus_bytes() const { return cpus.size() * sizeof(cpu_set_t); }
};

int become(void* argument) {
  auto& child = *static_cast<Child*>(argument);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != child.parent) ::_exit(1);
  if (child.request.own_session) ::setsid();
  if (!child.cpus.empty()) ::sched_setaffinity(0, child.cpus_bytes(), child.cpus.data());
  ::dup2(child.request.input, STDIN_FILENO);
  ::dup2(child.request.output, STDOUT_FILENO);
  ::dup2(child.request.errors, STDERR_FILENO);
  reset_signals(child.request);
  ::execve(child.argv.front(), child.argv.data(), child.environment.data());
  child.error = errno;
  ::_exit(127);
}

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
  const std::vector<std::string> environment = entries_of(request.environment);
  Child child{request, pointers_to(request.argv), pointers_to(environment)};
  for (const int cpu : request.cpus) {
    child.cpus.resize(std::max<size_t>(child.cpus.size(), cpu / CPU_SETSIZE + 1));
    CPU_SET_S(cpu, child.cpus_bytes(), child.cpus.data());
  }

  // As posix_spawn does, which has no way to ask for a parent-death signal or for CPUs. The
  // launcher installs no signal handlers, so none can run on this stack.
  alignas(16) std::array<char, 32768> stack;
  const pid_t pid =
      ::clone(become, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &child);
  if (pid < 0) fail_with_errno("cannot start a process");
  if (child.error != 0) {
    wait_for_exit(pid);
    errno = child.error;
    fail_with_errno("cannot execute " + request.argv.front());
  }
  return pid;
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
  reset_signals(request);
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
