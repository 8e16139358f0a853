// Decides which of the files that a job's paths name are trained on, and which are held out.

#include <algorithm>
#include <ranges>

#include "env/base/file.h"
#include "runtime/data/encoding/cache.h"
#include "runtime/data/files/data_files.h"
#include "runtime/prepare/data/job_data.h"
#include "runtime/prepare/model_source.h"

namespace xlaunch {
namespace {

using Files = std::vector<DataFile>;
using NamedBy = FoundFiles::NamedBy;

// Moves the files that meet the condition out of `files`.
Files take(Files& files, const auto& condition) {
  Files taken;
  std::ranges::copy_if(files, std::back_inserter(taken), condition);
  std::erase_if(files, condition);
  return taken;
}

Files take_split(Files& files, DataSplit split) {
  return take(files, [&](const DataFile& file) { return file.split == split; });
}

Files take_among(Files& files, const Files& others) {
  std::set<FileIdentity> identities;
  for (const DataFile& other : others) identities.insert(other.identity);
  return take(files, [&](const DataFile& file) { return identities.contains(file.identity); });
}

bool names_held_out(const Files& files) {
  return std::ranges::any_of(files, is_held_out, &DataFile::split);
}

void leave_out(FoundFiles& found, const char* why, const Files& files) {
  for (const DataFile& file : files) found.left_out.add(why, file.path);
}

std::string list_of(const Files& files) {
  constexpr size_t files_named = 5;
  std::string names;
  for (const DataFile& file : files | std::views::take(files_named)) {
    names += (names.empty() ? "" : " ") + file.path.string();
  }
  return files.size() > files_named ? names + " ..." : names;
}

Data data_of(std::string name, const Files& files, NamedBy named_by) {
  Data data{std::move(name)};
  for (const DataFile& file : files) {
    // A file that is named itself is judged by its first bytes.
    if (named_by != NamedBy::file && !kind_of(file.path).is_readable()) {
      refuse_unreadable(file.path);
    }
    data.files.push_back(file.path);
  }
  return data;
}

void announce(const std::string& path, const FoundFiles& found) {
  if (found.files.size() > 1) {
    notice("{}: reading {} files: {}", path, found.files.size(), list_of(found.files));
  }
  found.left_out.announce(path);
}

OwnFolders own_folders(const JobSpec& job) {
  OwnFolders own{job.output.folder, cache_folders()};
  own.caches.push_back(job.model.cache_dir.empty() ? hub::HubSettings::cache_from_environment()
                                                   : fs::path(job.model.cache_dir));
  return own;
}

// Leaves the training files in `found`, and returns those whose names say that they are held out.
Files split_by_name(FoundFiles& found, const Files& named_held_out) {
  Files held = take(found.files, [](const DataFile& file) { return is_held_out(file.split); });
  const bool names_train = std::ranges::count(found.files, DataSplit::train, &DataFile::split) > 0;
  // Beside train.csv and test.csv, a third file may well hold the rows of both.
  if (found.named_by == NamedBy::folder && names_train && !held.empty()) {
    Files others = take_split(found.files, DataSplit::unnamed);
    take_among(others, named_held_out);
    leave_out(found, "named as neither training nor held-out data", others);
  }
  return held;
}

// What eval_data_path names, less the training files of a folder that is split by name.
FoundFiles find_named_held_out(const DataSpec& spec, const OwnFolders& own, bool is_same_path) {
  if (spec.eval_path.empty()) return {};
  FoundFiles found = find_data_files(spec.eval_path, own);
  if (!names_held_out(found.files)) return found;
  if (is_same_path) {
    std::erase_if(found.files, [](const DataFile& file) { return !is_held_out(file.split); });
  } else {
    leave_out(found, "training data by name", take_split(found.files, DataSplit::train));
  }
  return found;
}

}  // namespace

std::vector<fs::path> find_prompt_files(const JobSpec& job) {
  if (job.data.path.empty()) return {};
  const FoundFiles found = find_data_files(job.data.path, own_folders(job));
  Data data = data_of(job.data.path, found.files, found.named_by);
  announce(job.data.path, found);
  return std::move(data.files);
}

std::pair<Data, Data> find_named_files(const JobSpec& job) {
  const DataSpec& spec = job.data;
  const OwnFolders own = own_folders(job);
  const bool is_same_path = spec.path == spec.eval_path || is_same_file(spec.path, spec.eval_path);
  FoundFiles train = spec.path.empty() ? FoundFiles() : find_data_files(spec.path, own);
  const FoundFiles eval = find_named_held_out(spec, own, is_same_path);

  const Files all = train.files;
  Files held = split_by_name(train, eval.files);
  take_among(held, eval.files);
  // Data that both settings name is trained on and evaluated. The banner reports the overlap.
  if (train.named_by != NamedBy::file && !is_same_path) {
    leave_out(train, "named by eval_data_path", take_among(train.files, eval.files));
  }
  if (!all.empty() && train.files.empty()) {
    refuse(
        "{}: holds only held-out data ({}); name the files to train on, alone or by a glob that "
        "spells their names",
        spec.path, list_of(all));
  }

  std::pair data{data_of(spec.path, train.files, train.named_by),
                 data_of(spec.eval_path, eval.files, eval.named_by)};
  Files chosen;
  if (!spec.names_held_out()) {
    // The held-out loss may choose the final model, and a test set is not for that.
    chosen = take_split(held, DataSplit::validation);
    if (chosen.empty()) chosen = take_split(held, DataSplit::test);
    data.second = data_of(list_of(chosen), chosen, train.named_by);
  }
  leave_out(train, "held out by name; other data gives the held-out loss", held);
  announce(spec.path, train);
  if (!chosen.empty()) notice("{}: held out by name: {}", spec.path, data.second.name);
  if (!is_same_path) announce(spec.eval_path, eval);
  return data;
}

}  // namespace xlaunch
