#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "env/base/file.h"

namespace xlaunch {

// Memory shared by the processes of one group, and a barrier among them. It is an anonymous file
// that peers open through /proc, so it needs no room in /dev/shm and cannot outlive its users.
class Segment {
 public:
  struct Options {
    int64_t rank = 0;
    int64_t size = 1;
    int64_t bytes = 0;
    std::chrono::milliseconds timeout{};
  };

  static std::unique_ptr<Segment> create(const Options& options);
  static std::unique_ptr<Segment> attach(const std::string& address, const Options& options);
  Segment(Descriptor file, const Options& options);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  // What attach() takes, valid while the creator lives.
  std::string address() const;
  std::byte* data() const;
  // Returns once every rank has called it. Throws PeerError if one has died, or on the timeout.
  void meet();
  // From any thread: makes a meet() that has to wait throw, now or later.
  void abandon() { is_abandoned_ = true; }

 private:
  struct Header;

  void check_peers(std::chrono::steady_clock::time_point since, uint32_t generation) const;

  Descriptor file_;
  Options options_;
  Header* header_ = nullptr;
  std::atomic<bool> is_abandoned_ = false;
};

}  // namespace xlaunch
