#pragma once

// A recurrence holds all earlier tokens in its state, so it need not go over a long prefix for each
// example that borrows it. The state is kept at a fork, and those examples go on from there.

#include <cstdint>
#include <vector>

#include "runtime/blocks/prefixes/bundle.h"

namespace xlaunch {

// The examples of a batch, cut into pieces at the forks.
struct Forks {
  // Forks lie on the kernels' chunks, so an example replays the rest of what it borrows.
  static constexpr int64_t spacing = 64;
  // An earlier fork would cost more than it saves.
  static constexpr int64_t least_position = 2 * spacing;

  // A piece that starts from a fork follows a document of the `reach` tokens before it, which are
  // there for a convolution. `positions` count on from that document into the piece.
  // A state takes the memory of `state_tokens` tokens. A bundle's states count towards its size,
  // and there are no more forks than half a bundle has room for.
  Forks(const TokenBatch& batch, int64_t reach, int64_t state_tokens);

  // A piece comes in a later bundle than the one that ends in its fork. Without forks these are the
  // batch's own bundles.
  std::vector<Bundle> bundles;
  // The forks are numbered from 1.
  int64_t count = 0;
};

}  // namespace xlaunch
