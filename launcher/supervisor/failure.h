#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "env/base/error.h"
#include "env/process/spawn.h"

namespace xlaunch {

// Why a worker or a node dropped out of an attempt.
struct Failure {
  // The numbers travel between nodes.
  enum class Kind {
    exited = 0,
    out_of_memory = 1,
    hung = 2,
    unstartable = 3,
    lost = 4,
    stalled = 5,
    // A first transfer between GPUs failed, and NCCL_P2P_DISABLE is not set on that node.
    broken_peer_to_peer = 6
  };

  Kind kind = Kind::exited;
  int rank = -1;
  std::string host;
  int pid = 0;
  Exit exit;
  // One line: the worker's own last words, or the launcher's diagnosis.
  std::string message;
  // What the launcher has seen besides, such as stacks. Each line follows a break and is indented.
  std::string evidence;
  // The last lines of standard error, and the file that holds all of it, if any.
  std::string tail;
  std::string log_path;
  // From error.json; the timestamp counts seconds since the epoch, or is 0.
  std::string callstack;
  int64_t timestamp = 0;
  // It only noticed that a peer had gone.
  bool caused_by_peer = false;
  // It ended after the launcher had signalled it.
  bool late = false;

  // It handed the launcher a refusal, rather than leave its last words on standard error.
  bool has_refused() const {
    return exit.status() == refusal_status && !message.empty() && tail.empty() && timestamp == 0;
  }

  bool operator==(const Failure&) const = default;
};

// Whether `candidate`, which became known after `known`, explains the attempt's end better.
bool outranks(const Failure& candidate, const Failure& known);

// "rank 3 on gpu-b (pid 812) died of SIGKILL"
std::string describe(const Failure& failure);

// The cause with its evidence, then the ranks that failed because of it or waited for it.
std::string summarize(const Failure& cause, std::vector<int> failed, std::vector<int> waiting,
                      std::string_view heading = "first failure");

// "rank 2", "ranks 0-3, 7"
std::string list_numbers(std::string_view noun, std::vector<int> numbers);

}  // namespace xlaunch
