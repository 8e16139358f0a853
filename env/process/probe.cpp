#include "env/process/probe.h"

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
#include <system_error>

#include "env/base/error.h"
#include "env/process/spawn.h"

namespace xlaunch {
namespace {

constexpr size_t probe_limit_bytes = size_t{1} << 20;

// False if the writer kept the pipe open for too long.
bool read_to_end(int pipe, Seconds patience, std::string& output) {
  using namespace std::chrono;
  const auto deadline = steady_clock::now() + patience;
  std::array<char, 4096> block{};
  while (output.size() < probe_limit_bytes) {
    pollfd readable{pipe, POLLIN};
    const auto left = duration_cast<milliseconds>(deadline - steady_clock::now()).count();
    if (left <= 0 || ::poll(&readable, 1, static_cast<int>(left)) == 0) break;
    const ssize_t count = ::read(pipe, block.data(), block.size());
    if (count <= 0) return true;
    output.append(block.data(), count);
  }
  return false;
}

Probe await_answer(pid_t child, Pipe pipe, Seconds patience) {
  pipe.write = Descriptor();
  Probe probe;
  if (!read_to_end(pipe.read.get(), patience, probe.output)) {
    // Not waited for: a process that is stuck in a driver may never die.
    ::kill(child, SIGKILL);
    probe.failure = fmt::format("no answer within {} s", patience.count());
    return probe;
  }
  int wait_status = 0;
  ::waitpid(child, &wait_status, 0);
  const Exit exit = Exit::from_wait_status(wait_status);
  if (exit.signal != 0) probe.failure = fmt::format("crashed: {}", ::strsignal(exit.signal));
  if (exit.code != 0) {
    probe.failure = fmt::format("ended with status {}: {:.300}", exit.code,
                                probe.output.substr(0, probe.output.find('\n')));
  }
  return probe;
}

}  // namespace

Probe Probe::run(const std::function<void()>& print_answer, Seconds patience) {
  Pipe pipe = Pipe::open();
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) fail_with_errno("cannot start a process");
  if (child > 0) return await_answer(child, std::move(pipe), patience);

  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::dup2(pipe.write.get(), STDOUT_FILENO);
  ::dup2(pipe.write.get(), STDERR_FILENO);
  const int status = run_main([&] {
    print_answer();
    return 0;
  });
  std::fflush(nullptr);
  std::_Exit(status);
}

Probe Probe::run_program(const std::vector<std::string>& argv, const char* variable) try {
  Pipe pipe = Pipe::open();
  SpawnRequest request{.argv = argv,
                       .environment = current_environment(),
                       .output = pipe.write.get(),
                       .errors = pipe.write.get()};
  if (variable != nullptr) request.environment[variable] = "1";
  const pid_t child = spawn(request);
  return await_answer(child, std::move(pipe), usual_patience);
} catch (const std::system_error& error) {
  return {.failure = error.what()};
}

}  // namespace xlaunch
