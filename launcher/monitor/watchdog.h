#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "env/worker/heartbeat.h"
#include "launcher/options/options.h"

namespace xlaunch {

// What a worker's heartbeat file shows at one moment.
struct Pulse {
  // Changes with every beat; 0 before the first.
  uint64_t beats = 0;
  // Empty for a program that only touches the file; `beats` is then the time of the last touch.
  std::optional<Phase> phase;
  int64_t step = -1;
  bool waiting = false;
  // From report_failure.
  std::string failure;
  bool caused_by_peer = false;
};

// The file need not exist.
Pulse read_pulse(const std::filesystem::path& path);

// "in the forward pass at update 7", for a pulse that has a phase.
std::string whereabouts(const Pulse& pulse);

// Makes the file, such that it shows no beat.
void create_heartbeat_file(const std::filesystem::path& path);

// Tells a hung worker from a slow one and from those that wait for it. Does no input or output.
class Watchdog {
 public:
  struct Sample {
    bool alive = true;
    Pulse pulse;
    bool stopped = false;
    uint64_t output_bytes = 0;
    // The launcher is not reading its output, so it may be waiting for us.
    bool held_back = false;
  };

  struct Hang {
    int local_rank = 0;
    bool stopped = false;
    // Follows the worker's name: "has made no progress for 30 s, in the forward pass of update 7".
    std::string diagnosis;
  };

  struct Finding {
    std::optional<Hang> hang;
    // Set if no worker here is to blame, yet none moves. Constant while that lasts.
    std::string stall;
    // The local ranks that have been waiting for peers for a good while.
    std::vector<int> waiting;
    // Since the last beat of any worker that lives.
    Seconds since_beat = Seconds::max();
  };

  // Loading, saving and the first updates may wait for storage, compilers and connections.
  static constexpr int slow_factor = 20;
  // No limit is shorter than so many times the longest pause that training has come back from.
  static constexpr int gap_factor = 5;

  Watchdog(HealthOptions options, int workers) : options_(options), workers_(workers) {}

  // `elapsed` is the time since the last call.
  Finding observe(const std::vector<Sample>& samples, Seconds elapsed);

 private:
  struct History {
    Sample last;
    Seconds since_beat{0};
    Seconds since_sign{0};
    Seconds stopped_for{0};
    // The first update in which it was seen to train.
    std::optional<int64_t> first_step;
  };

  void update(History& history, const Sample& sample, Seconds elapsed);
  Seconds limit(const History& history) const;
  std::optional<Hang> find_hang() const;
  std::string find_stall() const;

  HealthOptions options_;
  std::vector<History> workers_;
  // The longest time between two beats of a worker that was training.
  Seconds longest_gap_{0};
};

}  // namespace xlaunch
