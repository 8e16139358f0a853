#include "runtime/python/placement.h"

#include <algorithm>
#include <map>
#include <string>

#include "runtime/job/plan/unit_layout.h"

namespace xlaunch {

namespace {

class Placer {
 public:
  Placer(const ScriptPlan& plan, int64_t rank)
      : plan_(plan), mesh_(plan.layout.mesh), rank_(rank), placements_(plan.module.tensors.size()) {
    for (size_t i = 0; i < placements_.size(); ++i) index_of_[plan.module.tensors[i].name] = i;
  }

  std::vector<TensorPlacement> place() {
    size_t unit = 0;
    for (const auto& shapes : plan_.shape.units) place_trained(unit++, shapes);
    for (const auto& shapes : plan_.shape.frozen_units) place_frozen(unit++, shapes);
    return std::move(placements_);
  }

 private:
  TensorPlacement& begin(const std::string& name, size_t unit, int64_t whole_at) {
    TensorPlacement& placement = placements_[index_of_.at(name)];
    placement = {.unit = unit, .whole_at = whole_at, .is_placed = true};
    return placement;
  }

  void place_trained(size_t unit, const std::vector<ParameterShape>& shapes) {
    const UnitLayout own(shapes, mesh_, rank_);
    auto block = own.blocks.begin();
    for (const ParameterShape& parameter : shapes) {
      for (const TensorShape& tensor : parameter.tensors) {
        begin(tensor.name, unit, block++->at).is_transposed = tensor.transposed;
      }
    }
    const auto [sharded, replicated] = own.sharding;
    for (const int64_t rank : mesh_.ranks_along(replicated.others(), rank_)) {
      const bool is_of_my_layer =
          mesh_.index(Axis::tensor, rank) == mesh_.index(Axis::tensor, rank_);
      for (const PlacedSlice& placed :
           UnitLayout(shapes, mesh_, rank).slices_of_shard(mesh_.index(sharded, rank))) {
        TensorPlacement& placement = placements_[index_of_.at(placed.slice.name)];
        if (is_of_my_layer || !placed.is_replicated) {
          placement.parts.push_back({rank, placed.slice});
        }
        if (rank != rank_) continue;
        placement.own = placed.slice;
        placement.own_at = placed.at;
        placement.counts = mesh_.index(replicated, rank) == 0 &&
                           (!placed.is_replicated || mesh_.index(Axis::tensor, rank) == 0);
      }
    }
  }

  void place_frozen(size_t unit, const std::vector<ParameterShape>& shapes) {
    const FrozenLayout layout(shapes, mesh_, rank_, plan_.layout.policy.compute);
    for (const FrozenBlock& block : layout.blocks) {
      TensorPlacement& placement = begin(block.slice.name, unit, block.at);
      const int64_t bytes = plan_.module.tensors[index_of_.at(block.slice.name)].bytes;
      for (const int64_t rank : mesh_.ranks_along(layout.sharding.sharded, rank_)) {
        const int64_t start = mesh_.index(layout.sharding.sharded, rank) * layout.shard_bytes;
        const int64_t from = std::max(block.at, start);
        const int64_t to = std::min(block.at + bytes, start + layout.shard_bytes);
        if (from >= to) continue;
        placement.parts.push_back({rank, {.first = from - block.at, .count = to - from}});
        if (rank != rank_) continue;
        placement.own = placement.parts.back().slice;
        placement.own_at = from - start;
      }
    }
  }

  const ScriptPlan& plan_;
  const MeshShape& mesh_;
  int64_t rank_;
  std::vector<TensorPlacement> placements_;
  std::map<std::string, size_t> index_of_;
};

}  // namespace

void TensorPlacement::cut(const at::Tensor& whole, const at::Tensor& piece) const {
  const at::Tensor flat = (is_transposed ? whole.mT() : whole).reshape({-1});
  own.for_each_run([&](int64_t i, int64_t position, int64_t length) {
    piece.narrow(0, i, length).copy_(flat.narrow(0, position, length));
  });
}

void TensorPlacement::paste(const Slice& slice, const at::Tensor& piece, const at::Tensor& flat) {
  slice.for_each_run([&](int64_t i, int64_t position, int64_t length) {
    flat.narrow(0, position, length).copy_(piece.narrow(0, i, length));
  });
}

std::vector<TensorPlacement> place_tensors(const ScriptPlan& plan, int64_t rank) {
  return Placer(plan, rank).place();
}

}  // namespace xlaunch
