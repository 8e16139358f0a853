#include "env/process/spawn.h"

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <future>

#include "env/process/probe.h"

namespace xlaunch {
namespace {

// The kernel's word on the signals that a child blocks, when its parent blocks SIGHUP.
std::string blocked_in_child(Signals signals) {
  return std::async(std::launch::async,
                    [signals] {
                      sigset_t hangup;
                      ::sigemptyset(&hangup);
                      ::sigaddset(&hangup, SIGHUP);
                      ::pthread_sigmask(SIG_SETMASK, &hangup, nullptr);
                      Pipe pipe = Pipe::open();
                      wait_for_exit(spawn({.argv = {"/bin/grep", "SigBlk", "/proc/self/status"},
                                           .output = pipe.write.get(),
                                           .signals = signals}));
                      std::string line(100, '\0');
                      line.resize(::read(pipe.read.get(), line.data(), line.size()));
                      return line;
                    })
      .get();
}

}  // namespace

TEST_CASE("a child starts with the signal mask that was asked for") {
  CHECK(blocked_in_child(Signals::fresh) == "SigBlk:\t0000000000000000\n");
  CHECK(blocked_in_child(Signals::user_deferred) == "SigBlk:\t0000000000000a00\n");
  CHECK(blocked_in_child(Signals::inherited) == "SigBlk:\t0000000000000001\n");
}

TEST_CASE("only a child with inherited signals outlives the thread that started it") {
  const auto start = [](Signals signals, const Pipe& input) {
    const SpawnRequest request{.argv = {"/bin/cat"}, .input = input.read.get(), .signals = signals};
    return std::async(std::launch::async, [&] { return spawn(request); }).get();
  };
  Pipe input = Pipe::open();
  const pid_t lasting = start(Signals::inherited, input);
  CHECK(wait_for_exit(start(Signals::fresh, input)) == Exit{.signal = SIGKILL});
  input.write = Descriptor();
  CHECK(wait_for_exit(lasting) == Exit{});
}

TEST_CASE("a child keeps the descriptors that were handed down, and none of xlaunch's own") {
  const Pipe own = Pipe::open();
  const Descriptor handed_down(::dup(own.read.get()));
  const auto child_has = [](const Descriptor& descriptor) {
    const std::string path = "/proc/self/fd/" + std::to_string(descriptor.get());
    return run_and_capture({"/bin/sh", "-c", "test -p " + path}).exit.code == 0;
  };
  CHECK(child_has(handed_down));
  CHECK_FALSE(child_has(own.read));
}

TEST_CASE("a program that cannot be executed is named") {
  const std::string message = "cannot execute /no/such/program: No such file or directory";
  CHECK_THROWS_WITH(spawn({.argv = {"/no/such/program"}}), message);
  CHECK(Probe::run_program({"/no/such/program"}).failure == message);
}

}  // namespace xlaunch
