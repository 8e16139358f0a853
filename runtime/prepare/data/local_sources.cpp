// Finds those of a job's sources that lie on this machine, and notes the others.

#include <algorithm>

#include "env/base/file.h"
#include "env/base/words.h"
#include "runtime/data/files/data_files.h"
#include "runtime/data/files/file_names.h"
#include "runtime/hub/repo_cache.h"
#include "runtime/prepare/data/catalogue.h"
#include "runtime/prepare/data/job_data.h"

namespace xlaunch {
namespace {

// In place of a path, the datasets library takes the name of a format, with data_files.
bool names_format(const DataSource& source) {
  return !source.data_files.empty() && is_listed(source.path, "json csv parquet arrow text");
}

bool is_on_hub(const DataSource& source) {
  const fs::path path = source.path;
  const bool looks_local =
      is_there(path) || names_format(source) || kind_of(path).format != Format::unknown;
  return !looks_local && hub::is_repo_id(source.path);
}

// Those of the folder's files that are called after the split, as test.jsonl or test-00001.parquet.
std::vector<std::string> files_of_split(const DataSource& source) {
  std::vector<std::string> paths;
  for (const DataFile& found : find_data_files(source.path, {}).files) {
    const fs::path& file = found.path;
    const std::string name = file.filename();
    if (name.substr(0, name.find_first_of(".-")) == source.split) paths.push_back(file);
  }
  if (paths.empty()) {
    refuse("{}: has no folder or file called {:?}; name the split's files with data_files instead",
           source.path, source.split);
  }
  return paths;
}

std::vector<std::string> paths_of(const DataSource& source) {
  const fs::path path = source.path;
  const bool is_folder = fs::is_directory(path) && source.data_files.empty();
  if (is_folder && !source.split.empty() && is_there(path / source.split)) {
    return {path / source.split};
  }
  if (!source.split.empty() && source.split != "train") {
    if (is_folder) return files_of_split(source);
    refuse("{}: names files, which have no split {:?}; write train, or a slice such as [-10%:]",
           source.path, source.split);
  }
  std::vector<std::string> paths = source.data_files;
  if (paths.empty()) return {path};
  if (names_format(source)) return paths;
  for (std::string& file : paths) {
    // axolotl's recipes give these from the current folder.
    if (is_there(path / file) || !is_there(file)) file = path / file;
  }
  return paths;
}

// The source's files, and those that their names hold out of it.
std::pair<Data, Data> find_source(const DataSource& source, bool is_held_out, JobSpec job) {
  if (!source.config.empty() || source.revision != "main") {
    refuse("{}: is a path, which has no name or revision; leave those out", source.path);
  }
  const std::vector<std::string> paths = paths_of(source);
  std::pair found{Data{.name = paths.size() == 1 ? paths.front() : source.path, .source = source},
                  Data{.source = source}};
  // What is held out by name is neither sliced nor weighed.
  found.second.source.rows = {.shape = source.rows.shape};
  for (const std::string& path : paths) {
    job.data.path = is_held_out ? "" : path;
    if (is_held_out) job.data.eval_path = path;
    const auto [train, eval] = find_named_files(job);
    std::ranges::copy((is_held_out ? eval : train).files, std::back_inserter(found.first.files));
    if (is_held_out || job.data.names_held_out()) continue;
    std::ranges::copy(eval.files, std::back_inserter(found.second.files));
    found.second.name = eval.name;
  }
  return found;
}

void add_sources(JobData& data, const std::string& list, bool is_held_out, const JobSpec& job) {
  std::vector<Data>& side = is_held_out ? data.eval : data.train;
  for (DataSource& source : parse_sources(list)) {
    if (!source.catalogue.empty()) look_up_in_catalogue(source, job.model);
    if (is_on_hub(source)) {
      data.wanted.push_back({std::move(source), is_held_out, side.size()});
      side.emplace_back();
      continue;
    }
    auto [own, held_out] = find_source(source, is_held_out, job);
    side.push_back(std::move(own));
    if (!held_out.files.empty()) data.eval.push_back(std::move(held_out));
  }
}

}  // namespace

JobData find_local_data(const JobSpec& job) {
  JobData data;
  auto [train, eval] = find_named_files(job);
  if (!train.files.empty()) data.train.push_back(std::move(train));
  if (!eval.files.empty()) data.eval.push_back(std::move(eval));
  add_sources(data, job.data.sources, /*is_held_out=*/false, job);
  add_sources(data, job.data.eval_sources, /*is_held_out=*/true, job);
  return data;
}

}  // namespace xlaunch
