#pragma once

#include <string>

#include "launcher/watch/run.h"

namespace xlaunch {

// How a run is doing, as far as its folder shows.
struct Condition {
  enum class State {
    starting,
    running,
    restarting,
    finished,
    stopped_early,
    interrupted,
    failed,
    dead
  };

  State state = State::running;
  // One line, or nothing.
  std::string detail;

  const char* name() const;
  bool is_live() const { return state <= State::restarting; }
  bool is_complete() const { return state == State::finished || state == State::stopped_early; }
  bool is_bad() const { return state >= State::failed; }
};

// `now` and `host` are those of the one who looks.
Condition condition_of(const Run& run, double now, const std::string& host);

}  // namespace xlaunch
