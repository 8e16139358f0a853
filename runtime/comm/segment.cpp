#include "runtime/comm/segment.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <random>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/worker/span.h"
#include "runtime/comm/group.h"

namespace xlaunch {

namespace {

using namespace std::chrono_literals;

constexpr size_t header_bytes = 4096;
// Peers in step arrive sooner than a sleeping thread can be woken.
constexpr auto spin_time = 100us;
constexpr timespec liveness_interval{.tv_sec = 0, .tv_nsec = 50'000'000};

// Each rank holds a lock on its own byte of the file, which the kernel drops when it dies.
flock byte_of(int64_t rank) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

void futex(std::atomic<uint32_t>& word, int operation, uint32_t value, const timespec* timeout) {
  ::syscall(SYS_futex, &word, operation, value, timeout, nullptr, 0);
}

}  // namespace

struct Segment::Header {
  alignas(64) std::atomic<uint32_t> arrived;
  alignas(64) std::atomic<uint32_t> generation;
  std::atomic<uint32_t> sleepers;
};

std::unique_ptr<Segment> Segment::create(const Options& options) {
  std::random_device random;
  const std::string name = fmt::format("xlaunch-{:08x}{:08x}", random(), random());
  Descriptor file(::memfd_create(name.c_str(), MFD_CLOEXEC));
  if (!file || ::fallocate(file.get(), 0, 0, header_bytes + options.bytes) != 0) {
    fail_with_errno("cannot create shared memory");
  }
  return std::make_unique<Segment>(std::move(file), options);
}

std::unique_ptr<Segment> Segment::attach(const std::string& address, const Options& options) {
  const size_t blank = address.find(' ');
  const std::string path = address.substr(0, blank);
  // In another process namespace the same path would be an unrelated file.
  if (fs::read_symlink(path) != address.substr(blank + 1)) {
    fail("ranks do not share a process namespace");
  }
  Descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!file) fail_with_errno("cannot open rank 0's shared memory");
  return std::make_unique<Segment>(std::move(file), options);
}

Segment::Segment(Descriptor file, const Options& options)
    : file_(std::move(file)), options_(options) {
  flock own = byte_of(options.rank);
  if (::fcntl(file_.get(), F_OFD_SETLK, &own) != 0) fail_with_errno("cannot lock shared memory");
  void* memory = ::mmap(nullptr, header_bytes + options.bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                        file_.get(), 0);
  if (memory == MAP_FAILED) fail_with_errno("cannot map shared memory");
  header_ = static_cast<Header*>(memory);
}

Segment::~Segment() {
  ::munmap(header_, header_bytes + options_.bytes);
}

std::string Segment::address() const {
  const std::string path = fmt::format("/proc/{}/fd/{}", ::getpid(), file_.get());
  return path + " " + fs::read_symlink(path).string();
}

std::byte* Segment::data() const {
  return reinterpret_cast<std::byte*>(header_) + header_bytes;
}

void Segment::meet() {
  const uint32_t generation = header_->generation;
  if (++header_->arrived == options_.size) {
    header_->arrived = 0;
    ++header_->generation;
    if (header_->sleepers > 0) futex(header_->generation, FUTEX_WAKE, INT_MAX, nullptr);
    return;
  }
  const Span span(Activity::waiting);
  const auto since = std::chrono::steady_clock::now();
  while (header_->generation == generation) {
    if (std::chrono::steady_clock::now() - since < spin_time) continue;
    ++header_->sleepers;
    futex(header_->generation, FUTEX_WAIT, generation, &liveness_interval);
    --header_->sleepers;
    if (header_->generation == generation) check_peers(since, generation);
  }
}

void Segment::check_peers(std::chrono::steady_clock::time_point since, uint32_t generation) const {
  if (is_abandoned_) throw PeerError("a collective was abandoned after an error");
  for (int64_t rank = 0; rank < options_.size; ++rank) {
    flock probe = byte_of(rank);
    const bool is_gone = rank != options_.rank && ::fcntl(file_.get(), F_OFD_GETLK, &probe) == 0 &&
                         probe.l_type == F_UNLCK;
    // A peer may pass its last meeting and exit before this rank looks.
    if (is_gone && header_->generation == generation) {
      throw PeerError("a peer ended in the middle of a collective");
    }
  }
  if (std::chrono::steady_clock::now() - since > options_.timeout) {
    throw PeerError(fmt::format(
        "waited {} for peers in a collective; raise --ddp_timeout if they are only slow",
        format_duration(options_.timeout)));
  }
}

}  // namespace xlaunch
