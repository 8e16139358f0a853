#include "runtime/checkpoint/export.h"

#include <ATen/ops/empty.h>

#include "env/progress.h"
#include "env/text.h"
#include "runtime/checkpoint/model_writer.h"
#include "runtime/spec/adapter_files.h"
#include "runtime/spec/adapter_origin.h"
#include "runtime/spec/output_folder.h"

namespace xlaunch {

namespace {

constexpr int64_t chunk_elements = 1 << 20;

// Collective over the tensor axis: each rank puts its block among zeros, and the sum is the whole.
at::Tensor join_blocks(const PlacedSlice& block, const at::Tensor& flat, int64_t whole_count,
                       Group& axis) {
  const Slice& slice = block.slice;
  at::Tensor values = flat.narrow(0, block.at, slice.count);
  if (block.is_replicated || axis.size() == 1) return values;
  at::Tensor whole = flat.new_zeros({whole_count});
  const int64_t rows = slice.count / slice.block_columns;
  whole.as_strided({rows, slice.block_columns}, {slice.whole_columns, 1}, slice.offset)
      .copy_(values.view({rows, -1}));
  axis.all_reduce(whole).wait();
  return whole;
}

}  // namespace

Checkpoint open_for_export(const fs::path& path) {
  if (!fs::is_directory(path)) {
    refuse("{}: there is no such folder; name a checkpoint or a run's output folder",
           path.string());
  }
  Group alone;
  Heartbeat heartbeat;
  if (checkpoint_steps(path).empty()) return Checkpoint::open(path, alone, heartbeat);
  auto newest = Checkpoint::open_newest(path, alone, heartbeat);
  if (!newest) refuse("{}: none of its checkpoints is whole; name another", path.string());
  return std::move(*newest);
}

void export_units(const std::deque<Unit>& units, const Mesh& mesh, Group& world,
                  Heartbeat& heartbeat, const std::vector<TypedTensor>& tensors,
                  const fs::path& folder, const Companions& companions) {
  std::optional<ModelWriter> writer;
  std::string failure;
  // Rank 0 keeps to the collectives after a failure, until all ranks hear of it.
  const auto write = [&](const std::function<void()>& action) {
    if (world.rank() != 0 || !failure.empty()) return;
    try {
      action();
    } catch (const std::runtime_error& error) {
      failure = error.what();
      writer.reset();
    }
  };
  const auto agree = [&] {
    const std::string cause = world.exchange(failure).front();
    if (!cause.empty()) refuse("the model was not written: {}", cause);
  };

  write([&] { writer.emplace(folder, tensors); });
  auto tensor = tensors.begin();
  for (const Unit& unit : units) {
    heartbeat.enter(Phase::finishing, 0);
    if (mesh.replicate.rank() == 0) {
      const at::Tensor flat = unit.gather_master();
      for (const PlacedSlice& block : unit.layout().blocks) {
        if (mesh.shard.rank() != 0) break;
        const at::Tensor whole =
            join_blocks(block, flat, element_count(tensor++->tensor.shape), mesh.tensor);
        write([&] { writer->append(whole); });
      }
    }
    // However large the model, nobody waits for longer than one unit takes.
    agree();
  }
  write([&] { writer->publish(companions); });
  agree();
}

void check_export_folder(const fs::path& folder, bool overwrite) {
  if (fs::exists(folder) && !fs::is_directory(folder)) {
    refuse("{}: is a file; name a folder for the model", folder.string());
  }
  if (fs::exists(folder / "manifest.json")) {
    refuse("{}: is a checkpoint; name another folder for the model", folder.string());
  }
  if (const auto files = model_files_in(folder); !files.empty() && !overwrite) {
    refuse("{} exists; name another folder, or add --overwrite_output_dir to replace it",
           files.front().string());
  }
}

void export_checkpoint(const fs::path& checkpoint, const fs::path& folder,
                       std::optional<DType> dtype, bool overwrite) {
  check_export_folder(folder, overwrite);
  const Checkpoint opened = open_for_export(checkpoint);
  std::vector<TypedTensor> tensors = opened.manifest().tensors;
  for (TypedTensor& typed : tensors) typed.dtype = dtype.value_or(typed.dtype);

  Companions companions = read_companions(opened.folder());
  if (fs::exists(opened.folder() / adapter_config_file)) {
    companions[adapter_config_file] = adapter_config_text(opened.folder());
  }

  ModelWriter writer(folder, tensors);
  ProgressBar bar("export", static_cast<double>(tensors.size()));
  const at::Tensor buffer = at::empty({chunk_elements}, at::kFloat);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Slice whole{.name = tensors[i].tensor.name,
                      .count = element_count(tensors[i].tensor.shape)};
    for (int64_t begin = 0; begin < whole.count; begin += chunk_elements) {
      const Slice part = whole.part(begin, std::min(begin + chunk_elements, whole.count));
      opened.reader(weights_kind)->read(part, buffer.narrow(0, 0, part.count));
      writer.append(buffer.narrow(0, 0, part.count));
    }
    bar.update(static_cast<double>(i + 1), whole.name);
  }
  writer.publish(companions);
  bar.clear();
  notice("exported step {} from {}", opened.manifest().step, opened.folder().string());
}

}  // namespace xlaunch
