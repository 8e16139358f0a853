#include "runtime/job/plan/block_activations.h"

#include <algorithm>

#include "runtime/job/plan/spread_experts.h"

namespace xlaunch {

namespace {

// What a rank's heads read and write, in elements for each of its own tokens. In a team it has
// fewer heads and more rows, and may have more than its even share of both heads and keys.
struct MixerLoad {
  int64_t inputs = 0;
  int64_t outputs = 0;
};

MixerLoad busiest_mixer(MixerHeads heads, int64_t tensor, int64_t team) {
  heads.count /= tensor;
  MixerLoad most;
  for (int64_t rank = 0; rank < std::min(team, heads.count); ++rank) {
    MixerLoad own;
    for (const IndexRange piece : heads.pieces_of(rank, std::min(team, heads.count))) {
      own.inputs += team * heads.inputs_of(piece);
      own.outputs += team * piece.count * heads.outputs_of_head;
    }
    if (own.inputs > most.inputs) most = own;
  }
  return most;
}

}  // namespace

BlockActivations activations_of(const BlockShape& block, const Layout& layout,
                                const MicroBatchLoad& load, Keeping keeping) {
  const MeshShape& mesh = layout.mesh;
  const int64_t split = mesh.tensor;
  const int64_t hidden = block.hidden_size;
  const bool remakes = layout.policy.remake;
  const SpreadActivations spread = spread_activations(block, mesh);
  const MixerLoad alone = busiest_mixer(block.mixer, split, 1);
  const MixerLoad mixer = busiest_mixer(block.mixer, split, mesh.context);
  // In a team, what has arrived takes the place of the mixer's input, and its output is kept twice.
  const int64_t exchanged = mesh.context == 1 ? 0 : mixer.inputs - alone.inputs + mixer.outputs;
  const int64_t graph = block.kept.on_rank(split) + spread.kept + exchanged +
                        (remakes ? 0 : block.cheap.on_rank(split) + spread.cheap);
  const int64_t of_mixer = block.mixing.on_rank(split) + exchanged + (remakes ? 0 : hidden);

  // In the mixer's backward pass the later parts have let go of theirs. The stream and its
  // gradients remain. Shared tokens' gradients are summed in fp32, from a bundle's in both types.
  const int64_t in_mixer = of_mixer + 3 * hidden + alone.outputs +
                           (load.shares_prefixes ? 5 : 1) * mixer.inputs +
                           (mesh.context == 1 ? 0 : mixer.outputs);
  int64_t passing = block.passing.on_rank(split) + spread.passing;
  int64_t in_tail = graph + passing;
  if (block.has_tiles && load.tokens > load.tile_tokens) {
    const int64_t tiles = divide_up(load.tokens, load.tile_tokens);
    // Only the tail's two inputs, their gradients and that of its output are whole. As measured,
    // the gaps that such large tensors leave between them hold two more.
    passing = 5 * hidden + divide_up(passing, tiles);
    in_tail = of_mixer + 2 * hidden + passing + divide_up(graph - of_mixer, tiles);
  }
  // A CPU's attention packs one head's keys and values for the whole row, and sums in fp32.
  const int64_t packed = load.is_on_gpu ? 0
                                        : mesh.context * block.mixer.outputs_of_head *
                                              (3 + 12 / element_bytes(layout.policy.compute));
  passing = std::max(passing, in_mixer - graph) + packed;
  const int64_t handed = block.handed.on_rank(split);
  if (keeping == Keeping::nothing) return {handed, passing};
  if (keeping == Keeping::graph) return {graph + handed, passing};
  const int64_t again = std::max(in_tail, in_mixer) + packed;
  if (!layout.policy.offload_activations) return {hidden + handed, again};
  // The next block's input is on its way to a GPU.
  return {handed, again + (load.is_on_gpu ? hidden : 0)};
}

int64_t team_traffic(const BlockShape& block, const MeshShape& mesh) {
  const MixerLoad mixer = busiest_mixer(block.mixer, mesh.tensor, mesh.context);
  return (mixer.inputs + mixer.outputs) * (mesh.context - 1) / mesh.context;
}

}  // namespace xlaunch
