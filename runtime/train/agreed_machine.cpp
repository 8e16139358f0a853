#include "runtime/train/agreed_machine.h"

#include "env/machine/machine.h"
#include "env/worker/local_disk.h"

namespace xlaunch {

namespace {

// A limit on the allocator does not choose the layout, but it bounds what is spent on speed. So do
// fixed segments, of which micro-batches of uneven length leave pieces unusable.
int64_t spendable_bytes(const gpu::Card& card) {
  return card.has_expandable_segments ? card.tensor_limit_bytes : card.tensor_limit_bytes / 10 * 7;
}

}  // namespace

Machine agree_on_machine(Agent::Core& agent, const std::optional<gpu::Card>& card,
                         const Vault* vault) {
  Group& world = agent.control();
  const auto least = [&](int64_t own) {
    return -static_cast<int64_t>(
        world.reduce_numbers({-static_cast<double>(own)}, Reduction::max)[0]);
  };
  const int64_t local_ranks = agent.env().local_world_size;
  // What snapshots hold counts as free, so that they never cost the job a faster layout.
  const auto share_of = [&](Medium medium, int64_t free_bytes) {
    return least((free_bytes + (vault != nullptr ? vault->held_bytes(medium) : 0)) / local_ranks);
  };
  const int64_t host_bytes = share_of(Medium::memory, available_memory_bytes());
  Hardware hardware{.processor = card ? Processor::gpu : Processor::cpu,
                    .memory_bytes = card ? least(card->available_bytes) : host_bytes,
                    .has_bf16 = least((card ? card->has_bf16 : cpu_has_bf16()) ? 1 : 0) == 1,
                    .has_nvlink = agent.has_nvlink()};
  if (card) {
    hardware.spendable_bytes = least(spendable_bytes(*card));
    // The plan counts what a worker holds already.
    hardware.host_bytes = host_bytes + least(resident_memory_bytes());
  }
  const SnapshotRoom room{
      .has_vault = least(vault != nullptr ? 1 : 0) == 1,
      .host_bytes = host_bytes,
      .disk_bytes = share_of(Medium::disk, free_local_disk_bytes()),
      .file_bytes = least(largest_file_bytes()),
      .spares_memory = least(vault != nullptr && vault->terms().spares_memory ? 0 : 1) == 0,
      .most_ranks_per_node = -least(-local_ranks)};
  return {.hardware = hardware,
          .world_size = world.size(),
          .ranks_per_node = least(local_ranks),
          .snapshots = room};
}

}  // namespace xlaunch
