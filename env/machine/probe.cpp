#include "env/machine/probe.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "env/base/error.h"
#include "env/base/file.h"

namespace xlaunch {
namespace {

// A driver that is not kept loaded takes seconds to wake several GPUs.
constexpr std::chrono::seconds patience{10};
constexpr size_t limit_bytes = size_t{1} << 20;

// False if the writer kept the pipe open for too long.
bool read_to_end(int pipe, std::string& output) {
  using namespace std::chrono;
  const auto deadline = steady_clock::now() + patience;
  std::array<char, 4096> block{};
  while (output.size() < limit_bytes) {
    pollfd readable{pipe, POLLIN};
    const auto left = duration_cast<milliseconds>(deadline - steady_clock::now()).count();
    if (left <= 0 || ::poll(&readable, 1, static_cast<int>(left)) == 0) break;
    const ssize_t count = ::read(pipe, block.data(), block.size());
    if (count <= 0) return true;
    output.append(block.data(), count);
  }
  return false;
}

}  // namespace

Probe Probe::run(const std::function<void()>& print_answer) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("cannot open a pipe");
  const Descriptor ours(ends[0]);
  Descriptor theirs(ends[1]);
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) fail_with_errno("cannot start a process");
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::dup2(theirs.get(), STDOUT_FILENO);
    ::dup2(theirs.get(), STDERR_FILENO);
    const int status = run_main([&] {
      print_answer();
      return 0;
    });
    std::fflush(nullptr);
    std::_Exit(status);
  }
  theirs = {};

  Probe probe;
  if (!read_to_end(ours.get(), probe.output)) {
    // Not waited for: a process that is stuck in a driver may never die.
    ::kill(child, SIGKILL);
    probe.failure = fmt::format("no answer within {} s", patience.count());
    return probe;
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) {
    probe.failure = fmt::format("crashed: {}", ::strsignal(WTERMSIG(status)));
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
    probe.failure = fmt::format("ended with status {}: {:.300}", WEXITSTATUS(status),
                                probe.output.substr(0, probe.output.find('\n')));
  }
  return probe;
}

Probe Probe::run_program(const std::vector<std::string>& argv, const char* variable) {
  return run([&] {
    std::vector<char*> words(argv.size() + 1);
    for (size_t i = 0; i < argv.size(); ++i) words[i] = const_cast<char*>(argv[i].c_str());
    if (variable != nullptr) ::setenv(variable, "1", 1);
    ::execv(words.front(), words.data());
    fail_with_errno("cannot run " + argv.front());
  });
}

}  // namespace xlaunch
