// How a Learner's state is saved and comes back.

#include <nlohmann/json.hpp>

#include "env/base/json.h"
#include "env/machine/machine.h"
#include "runtime/checkpoint/export.h"
#include "runtime/learner/learner.h"
#include "runtime/learner/saved_moments.h"

namespace xlaunch {

namespace {

void check_tensors(const Checkpoint& checkpoint, const std::vector<TensorShape>& tensors) {
  std::map<std::string, Shape> saved;
  for (const TypedTensor& typed : checkpoint.manifest().tensors) {
    saved[typed.tensor.name] = typed.tensor.shape;
  }
  const auto reject = [&](const std::string& name) {
    refuse(
        "{}: was saved for another model ({} differs); resume with the model, and any adapter "
        "settings, that it was trained with",
        checkpoint.folder().string(), name);
  };
  for (const TensorShape& tensor : tensors) {
    const auto found = saved.extract(tensor.name);
    if (!found || found.mapped() != tensor.shape) reject(tensor.name);
  }
  if (!saved.empty()) reject(saved.begin()->first);
}

// Adds elements `begin` to `end` of the slice, with their moments.
void add_part(const Unit& unit, const SliceState& state, int64_t begin, int64_t end,
              std::vector<LiveSlice>& slices) {
  const PlacedSlice part{state.placed.slice.part(begin, end), state.placed.at + begin};
  slices.push_back({weights_kind, part.slice, values_of(part, unit.master())});
  add_moments(state, begin, end, slices);
}

bool contains(const Slice& held, const Slice& part) {
  return held.offset == part.offset && held.block_columns == part.block_columns &&
         held.whole_columns == part.whole_columns && held.first <= part.first &&
         part.first + part.count <= held.first + held.count;
}

}  // namespace

// Replicas hold the same shards, so each takes one stretch of every unit. They then all have a part
// in serving any unit of a snapshot.
std::vector<LiveSlice> Learner::owned_slices() {
  std::vector<LiveSlice> owned;
  for (size_t i = 0; i < loop_.units().size(); ++i) {
    const Unit& unit = loop_.units()[i];
    int64_t total = 0;
    for (const PlacedSlice& placed : unit.slices()) {
      if (unit.counts(placed)) total += placed.slice.count;
    }
    const Group& replicas = unit.replicas();
    const int64_t from = cut(total, replicas.rank(), replicas.size());
    const int64_t to = cut(total, replicas.rank() + 1, replicas.size());
    int64_t passed = 0;
    for (const SliceState& state : optimizer_.slices(i)) {
      if (!unit.counts(state.placed)) continue;
      const int64_t begin = std::max<int64_t>(from - passed, 0);
      const int64_t end = std::min(to - passed, state.placed.slice.count);
      passed += state.placed.slice.count;
      if (begin < end) add_part(unit, state, begin, end, owned);
    }
  }
  return owned;
}

std::optional<std::vector<LiveSlice>> Learner::find_slices(const std::vector<Slice>& wanted) {
  std::map<std::string_view, std::pair<const Unit*, const SliceState*>> held;
  for (size_t i = 0; i < loop_.units().size(); ++i) {
    for (const SliceState& state : optimizer_.slices(i)) {
      held[state.placed.slice.name] = {&loop_.units()[i], &state};
    }
  }
  std::vector<LiveSlice> found;
  for (const Slice& slice : wanted) {
    const auto [unit, state] = held[slice.name];
    if (state == nullptr || !contains(state->placed.slice, slice)) return std::nullopt;
    const int64_t begin = slice.first - state->placed.slice.first;
    add_part(*unit, *state, begin, begin + slice.count, found);
  }
  return found;
}

Manifest Learner::describe(Manifest manifest) const {
  Json state{{"applied_updates", applied_updates_}, {"bad_updates", bad_updates_}};
  if (compute_ == DType::fp16) {
    const LossScale::State& scale = loss_scale_.state();
    state["loss_scale"] = {{"scale", scale.scale},
                           {"clean_updates", scale.clean_updates},
                           {"overflows_tolerated", scale.overflows_tolerated}};
  }
  manifest.step = step_;
  manifest.has_coded_moments = optimizer_.spec().moments == MomentFormat::coded;
  manifest.learner_state = state.dump();
  manifest.time = seconds_since_epoch();
  return manifest;
}

void Learner::save(const FolderOwner& owner, Manifest manifest, const Companions& companions,
                   bool may_fail) {
  saver_.start(owner, describe(std::move(manifest)), owned_slices(), companions, may_fail);
}

void Learner::restore(const Checkpoint& checkpoint) {
  drop_update();
  check_tensors(checkpoint, tensors_);
  check_optimizer(checkpoint, optimizer_.spec());
  const Json state = Json::parse(checkpoint.manifest().learner_state);
  step_ = checkpoint.manifest().step;
  applied_updates_ = state.at("applied_updates");
  bad_updates_ = state.at("bad_updates");
  if (const auto scale = state.find("loss_scale"); scale != state.end()) {
    loss_scale_.restore(
        {scale->at("scale"), scale->at("clean_updates"), scale->at("overflows_tolerated")});
  }

  const SliceReader& weights = *checkpoint.reader(weights_kind);
  for (size_t i = 0; i < loop_.units().size(); ++i) {
    Unit& unit = loop_.units()[i];
    std::vector<Slice> slices;
    for (const PlacedSlice& placed : unit.slices()) slices.push_back(placed.slice);
    checkpoint.fetch(slices);
    load_unit(unit, std::bind_front(&SliceReader::read, &weights));
    for (const SliceState& slice : optimizer_.slices(i)) read_moments(checkpoint, slice);
  }
  checkpoint.fetch({});  // frees what was fetched last
}

void Learner::export_model(const std::vector<TypedTensor>& tensors,
                           const std::filesystem::path& folder, const Companions& companions,
                           const FolderOwner* owner, const StoredTensors& carried) {
  export_units(loop_.units(), mesh_, agent_.control(), agent_.heartbeat(), tensors, folder,
               companions, owner, carried);
}

}  // namespace xlaunch
