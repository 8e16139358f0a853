#include "runtime/blocks/long_rows/head_exchange.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>

#include "runtime/blocks/long_rows/team.h"

namespace xlaunch {

namespace {

// For each rank of the team, the columns that are its to work on.
using ColumnsByRank = std::vector<std::vector<IndexRange>>;

// Moves a matrix between a stretch of its rows on each rank and some of its columns on each.
class Transposition {
 public:
  Transposition(const TokenBatch& own, ColumnsByRank columns)
      : team_(own.whole->share->team),
        tokens_(own.whole->ids.numel()),
        columns_(std::move(columns)) {
    const auto width_of = [&](int64_t rank) {
      int64_t width = 0;
      for (const IndexRange range : columns_[rank]) width += range.count;
      return width;
    };
    own_width_ = width_of(team_.rank);
    for (int64_t rank = 0; rank < team_.size; ++rank) {
      of_own_rows_.push_back(own.ids.numel() * width_of(rank));
      of_own_columns_.push_back(team_.stretch_of(rank, tokens_).count * own_width_);
    }
  }

  // [all tokens, this rank's columns]
  at::Tensor to_columns(const at::Tensor& x) const {
    const at::Tensor sent = make_parcels(x);
    for_each_block(x, sent, [](const auto& of_x, const auto& of_parcel) { of_parcel.copy_(of_x); });
    const at::Tensor arrived = x.new_empty({tokens_, own_width_});
    team_.all_to_all(arrived.flatten(), of_own_columns_, sent, of_own_rows_);
    return arrived;
  }

  // The other way, added to `x`.
  void add_to_rows(const at::Tensor& x, const at::Tensor& own) const {
    const at::Tensor arrived = make_parcels(x);
    team_.all_to_all(arrived, of_own_rows_, own.contiguous().flatten(), of_own_columns_);
    for_each_block(x, arrived,
                   [](const auto& of_x, const auto& of_parcel) { of_x.add_(of_parcel); });
  }

 private:
  // For each rank in turn: [this rank's tokens, that rank's columns].
  at::Tensor make_parcels(const at::Tensor& like) const {
    return like.new_empty({std::reduce(of_own_rows_.begin(), of_own_rows_.end())});
  }

  template <class Visit>
  void for_each_block(const at::Tensor& x, const at::Tensor& parcels, const Visit& visit) const {
    const std::vector<at::Tensor> by_rank = parcels.split_with_sizes(of_own_rows_);
    for (int64_t rank = 0; rank < team_.size; ++rank) {
      const at::Tensor parcel = by_rank[rank].view({x.size(0), of_own_rows_[rank] / x.size(0)});
      int64_t column = 0;
      for (const auto [first, count] : columns_[rank]) {
        visit(x.narrow(1, first, count), parcel.narrow(1, column, count));
        column += count;
      }
    }
  }

  const Team& team_;
  int64_t tokens_;
  ColumnsByRank columns_;
  int64_t own_width_ = 0;
  // The elements that pass between this rank and each, in either form.
  std::vector<int64_t> of_own_rows_;
  std::vector<int64_t> of_own_columns_;
};

// In each round, every rank works on one of its pieces, if it has any left.
struct HeadRound {
  IndexRange own_heads;
  Transposition inputs;
  Transposition outputs;
  Backward backward;
};

std::vector<HeadRound> plan_rounds(const TokenBatch& own, const MixerHeads& heads,
                                   const ColumnsOfHeads& columns_of) {
  const Team& team = own.whole->share->team;
  std::vector<HeadRound> rounds;
  for (size_t round = 0;; ++round) {
    IndexRange own_heads;
    ColumnsByRank inputs(team.size);
    ColumnsByRank outputs(team.size);
    for (int64_t rank = 0; rank < team.size; ++rank) {
      const std::vector<IndexRange> pieces = heads.pieces_of(rank, team.size);
      if (round >= pieces.size()) continue;
      const IndexRange piece = pieces[round];
      if (rank == team.rank) own_heads = piece;
      inputs[rank] = columns_of(piece);
      outputs[rank].push_back(
          {piece.first * heads.outputs_of_head, piece.count * heads.outputs_of_head});
    }
    if (std::ranges::all_of(inputs, &std::vector<IndexRange>::empty)) return rounds;
    rounds.push_back(
        {own_heads, Transposition(own, std::move(inputs)), Transposition(own, std::move(outputs))});
  }
}

}  // namespace

// All inputs travel before any rank computes, and all outputs after. A rank so waits only for the
// others' total work, and not for that of each round.
Mixed mix_across_team(const at::Tensor& x, const TokenBatch& own, const MixerHeads& heads,
                      const ColumnsOfHeads& columns_of, const MixHeads& mix) {
  std::vector<HeadRound> rounds = plan_rounds(own, heads, columns_of);
  std::vector<at::Tensor> pieces;
  pieces.reserve(rounds.size());
  for (const HeadRound& round : rounds) pieces.push_back(round.inputs.to_columns(x));
  for (size_t i = 0; i < rounds.size() && rounds[i].own_heads.count > 0; ++i) {
    Mixed mixed = mix(rounds[i].own_heads, pieces[i]);
    pieces[i] = mixed.output;
    rounds[i].backward = std::move(mixed.backward);
  }
  const at::Tensor output = x.new_zeros({x.size(0), heads.outputs()});
  for (size_t i = 0; i < rounds.size(); ++i) rounds[i].outputs.add_to_rows(output, pieces[i]);

  const auto left = std::make_shared<std::vector<HeadRound>>(std::move(rounds));
  const auto backward = [left, width = x.size(1)](const at::Tensor& dy) {
    std::vector<at::Tensor> grads;
    grads.reserve(left->size());
    for (const HeadRound& round : *left) grads.push_back(round.outputs.to_columns(dy));
    for (size_t i = 0; i < left->size() && (*left)[i].backward; ++i) {
      grads[i] = std::exchange((*left)[i].backward, {})(grads[i]);
    }
    at::Tensor dx = dy.new_zeros({dy.size(0), width});
    for (size_t i = 0; i < left->size(); ++i) {
      (*left)[i].inputs.add_to_rows(dx, std::exchange(grads[i], {}));
    }
    return dx;
  };
  return {output, backward};
}

}  // namespace xlaunch
