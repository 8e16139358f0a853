#include "env/worker/vault.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/process/spawn.h"
#include "env/worker/local_disk.h"

namespace xlaunch {
namespace {

constexpr int generations = 2;

// One write of it is never torn by a kill.
struct Seal {
  int64_t label_offset = 0;
  int64_t label_bytes = 0;
};

// Empty unless all can be had.
std::vector<Descriptor> make_files(Medium medium, int count) {
  const auto scratch = medium == Medium::disk ? find_local_disk() : std::nullopt;
  if (medium == Medium::disk && !scratch) return {};
  std::vector<Descriptor> files;
  while (std::ssize(files) < count) {
    Descriptor file = scratch ? make_nameless_file(*scratch, 0)
                              : Descriptor(::memfd_create("xlaunch-snapshot", 0));
    if (!file || ::fchmod(file.get(), 0600) != 0) return {};
    files.push_back(std::move(file));
  }
  return files;
}

}  // namespace

SnapshotSlot::SnapshotSlot(Descriptor shared, Medium medium)
    : shared_(std::move(shared)),
      medium_(medium),
      file_(File::create(fmt::format("/proc/self/fd/{}", shared_.get()), 0)) {}

int64_t SnapshotSlot::held_bytes() const {
  struct stat status{};
  return ::fstat(file_.fd(), &status) == 0 ? status.st_blocks * 512 : 0;
}

std::optional<std::string> SnapshotSlot::label() const {
  Seal seal;
  if (file_.size() < first_offset) return std::nullopt;
  file_.read_at(0, &seal, sizeof seal);
  if (seal.label_bytes == 0) return std::nullopt;
  std::string text(seal.label_bytes, '\0');
  file_.read_at(seal.label_offset, text.data(), text.size());
  return text;
}

void SnapshotSlot::seal(int64_t offset, std::string_view label) const {
  file_.write_at(offset, label.data(), label.size());
  const Seal seal{offset, std::ssize(label)};
  file_.write_at(0, &seal, sizeof seal);
}

void SnapshotSlot::unseal() const {
  const Seal none;
  if (file_.size() >= first_offset) file_.write_at(0, &none, sizeof none);
}

void SnapshotSlot::release() const {
  if (::ftruncate(file_.fd(), 0) != 0) fail_with_errno("cannot release a snapshot");
}

Vault Vault::create(int ranks) {
  allow_descriptors(size_t{1024} + size_t{4} * generations * ranks);
  std::array files{make_files(Medium::memory, generations * ranks),
                   make_files(Medium::disk, generations * ranks)};
  Vault vault;
  vault.ranks_ = ranks;
  for (int turn = 0; turn < generations * ranks; ++turn) {
    for (const Medium medium : {Medium::memory, Medium::disk}) {
      std::vector<Descriptor>& of_medium = files.at(static_cast<size_t>(medium));
      if (!of_medium.empty()) vault.slots_.emplace_back(std::move(of_medium[turn]), medium);
    }
  }
  return vault;
}

std::optional<Vault> Vault::inherit() {
  const auto text = get_variable(vault_variable);
  if (!text) return std::nullopt;
  Vault vault;
  std::istringstream words(*text);
  words >> vault.ranks_ >> vault.terms_.first_rank >> vault.terms_.spares_memory;
  for (int medium = 0, fd = 0; words >> medium >> fd;) {
    if (::fcntl(fd, F_SETFD, FD_CLOEXEC) != 0) fail_with_errno("cannot reach the snapshots");
    vault.slots_.emplace_back(Descriptor(fd), static_cast<Medium>(medium));
  }
  ::unsetenv(vault_variable);
  return vault;
}

std::string Vault::describe(const Terms& terms) const {
  std::string text = fmt::format("{} {} {:d}", ranks_, terms.first_rank, terms.spares_memory);
  for (const SnapshotSlot& slot : slots_) {
    text += fmt::format(" {} {}", static_cast<int>(slot.medium()), slot.shared_fd());
  }
  return text;
}

std::span<const SnapshotSlot> Vault::slots_of(int rank) const {
  const size_t count = slots_.size() / ranks_;
  return slots().subspan((rank - terms_.first_rank) * count, count);
}

int64_t Vault::held_bytes(Medium medium) const {
  int64_t bytes = 0;
  for (const SnapshotSlot& slot : slots_) bytes += slot.medium() == medium ? slot.held_bytes() : 0;
  return bytes;
}

bool Vault::holds_snapshot() const {
  return std::ranges::any_of(slots_,
                             [](const SnapshotSlot& slot) { return slot.label().has_value(); });
}

}  // namespace xlaunch
