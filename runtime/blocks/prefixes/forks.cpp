#include "runtime/blocks/prefixes/forks.h"

#include <algorithm>
#include <limits>
#include <map>
#include <span>

#include "runtime/kernels/index_lists.h"

namespace xlaunch {
namespace {

// The tokens of one example from `begin` to `end`.
struct Piece {
  // The pieces that end in no fork can wait for all that do.
  static constexpr int64_t leaf_round = std::numeric_limits<int64_t>::max() - 1;
  static constexpr int64_t unforked_round = leaf_round + 1;

  std::span<const int64_t> places;  // of the whole example
  int64_t borrowed = 0;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t start_fork = 0;
  int64_t end_fork = 0;
  // The pieces of one round do not depend on each other.
  int64_t round = 0;
};

// From the token after which a fork lies, to that fork's number.
using ForkNumbers = std::map<int64_t, int64_t>;

// For each example, all that follows the last fork within what it borrows. It makes `most` at most.
std::vector<Piece> find_forks(const TokenBatch& batch, int64_t most, ForkNumbers& forks) {
  std::vector<Piece> rests;
  std::span<const int64_t> places = batch.shared_prefixes->places;
  for (const int64_t borrowed : batch.shared_prefixes->borrowed) {
    const int64_t length = batch.length_of(rests.size());
    Piece rest{.places = places.first(length), .borrowed = borrowed, .end = length};
    const int64_t last = borrowed / Forks::spacing * Forks::spacing;
    for (int64_t position = last; position >= Forks::least_position; position -= Forks::spacing) {
      const int64_t token = places[position - 1];
      if (std::ssize(forks) == most && !forks.contains(token)) continue;
      rest.begin = position;
      rest.start_fork = forks.emplace(token, std::ssize(forks) + 1).first->second;
      break;
    }
    rests.push_back(rest);
    places = places.subspan(length);
  }
  return rests;
}

// Cuts each at the forks among its own tokens. Only later examples start from those.
std::vector<Piece> cut_at_forks(const std::vector<Piece>& rests, const ForkNumbers& forks) {
  std::vector<Piece> pieces;
  std::vector<int64_t> round_after(forks.size() + 1);
  for (Piece rest : rests) {
    const int64_t first_own = rest.places[rest.borrowed];
    const auto last = forks.upper_bound(rest.places.back());
    for (auto fork = forks.lower_bound(first_own); fork != last; ++fork) {
      Piece& piece = pieces.emplace_back(rest);
      piece.end = rest.begin = rest.borrowed + fork->first - first_own + 1;
      piece.end_fork = rest.start_fork = fork->second;
      piece.round = round_after[piece.start_fork];
      round_after[piece.end_fork] = piece.round + 1;
    }
    rest.round = rest.start_fork > 0 ? Piece::leaf_round : Piece::unforked_round;
    pieces.push_back(rest);
  }
  std::ranges::stable_sort(pieces, {}, &Piece::round);
  return pieces;
}

// Of the first pieces, as many as go together, which it takes away.
Bundle take_bundle(std::span<const Piece>& pieces, int64_t reach, int64_t state_tokens,
                   const TokenBatch& batch) {
  const int64_t round = pieces.front().round;
  const bool has_states = round != Piece::unforked_round;
  Bundle bundle{.offsets = {0}, .ends_in_forks = round < Piece::leaf_round};
  std::vector<int64_t> places;
  std::vector<int64_t> positions;
  std::vector<int64_t> own;
  std::vector<int64_t> own_places;
  std::vector<int64_t> starts;
  std::vector<int64_t> ends;
  const auto add_document = [&](int64_t length, int64_t start, int64_t end) {
    bundle.offsets.push_back(bundle.offsets.back() + length);
    starts.push_back(start);
    ends.push_back(end);
  };
  size_t taken = 0;
  for (const Piece& piece : pieces) {
    const int64_t first = std::max<int64_t>(piece.begin - reach, 0);
    const int64_t states = has_states ? std::ssize(starts) + 2 : 0;
    const bool is_full = std::ssize(places) + piece.end - first + states * state_tokens >
                         batch.shared_prefixes->bundle_tokens;
    if (taken > 0 && (is_full || piece.round != round)) break;
    if (first < piece.begin) add_document(piece.begin - first, 0, 0);
    add_document(piece.end - piece.begin, piece.start_fork, piece.end_fork);
    for (int64_t position = first; position < piece.end; ++position) {
      if (position >= std::max(piece.begin, piece.borrowed)) {
        own.push_back(std::ssize(places));
        own_places.push_back(piece.places[position]);
      }
      places.push_back(piece.places[position]);
      positions.push_back(position - first);
    }
    ++taken;
  }
  pieces = pieces.subspan(taken);

  const auto sent =
      kernels::send_lists({places, positions, own, own_places, starts, ends}, batch.ids.device());
  bundle.places = sent[0];
  bundle.positions = sent[1];
  bundle.own = sent[2];
  bundle.own_places = sent[3];
  if (has_states) {
    bundle.starts = sent[4];
    bundle.ends = sent[5];
  }
  return bundle;
}

}  // namespace

Forks::Forks(const TokenBatch& batch, int64_t reach, int64_t state_tokens) {
  ForkNumbers forks;
  std::vector<Piece> rests;
  if (batch.shared_prefixes) {
    const int64_t room = batch.shared_prefixes->bundle_tokens / (2 * state_tokens);
    rests = find_forks(batch, std::max<int64_t>(room, 1), forks);
  }
  count = std::ssize(forks);
  if (count == 0) {
    bundles = bundles_of(batch);
    return;
  }
  const std::vector<Piece> pieces = cut_at_forks(rests, forks);
  for (std::span<const Piece> left = pieces; !left.empty();) {
    bundles.push_back(take_bundle(left, reach, state_tokens, batch));
  }
}

}  // namespace xlaunch
