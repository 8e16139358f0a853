// Finds and downloads the files of a job's Hub data sets.

#include <fnmatch.h>

#include <nlohmann/json.hpp>
#include <set>

#include "env/base/file.h"
#include "runtime/data/encoding/row_choice.h"
#include "runtime/data/files/hub_splits.h"
#include "runtime/prepare/data/job_data.h"
#include "runtime/prepare/model_source.h"

namespace xlaunch {
namespace {

using FileNames = std::vector<std::string>;

class HubDataset {
 public:
  HubDataset(const DataSource& source, const JobSpec& job)
      : id_(source.path),
        repository_(hub::RepoKind::dataset, id_, source.revision, hub_settings(job.model)) {}

  FileNames list(const DataSource& source, const char* setting) try {
    if (!source.data_files.empty()) return matching(source.data_files);
    return files_of_split(repository_.listing(), {source.config, split_of(source), setting},
                          left_out);
  } catch (const Refusal& cause) {
    refuse("{}: {}", id_, cause.what());
  }

  // Of a slice at the start, only the files that hold it are downloaded.
  Data fetch(const DataSource& source, const FileNames& names, std::optional<int64_t> most) {
    Data data = described(source);
    RowChoice choice = source.rows;
    if (!choice.most) choice.most = most;
    std::optional<int64_t> missing = rows_needed(choice);
    for (const std::string& name : names) {
      if (!repository_.fetch(name)) repository_.refuse_missing(name);
      data.files.push_back(repository_.folder() / name);
      if (!missing) continue;
      *missing -= RowCursor({data.files.back()}).skip(*missing);
      if (*missing == 0) break;
    }
    return data;
  }

  Data stream(const DataSource& source, FileNames names) const {
    Data data = described(source);
    data.remote = {id_, repository_.folder().filename(), std::move(names)};
    return data;
  }

  void mark_complete() const { repository_.mark_complete(); }

  LeftOut left_out;

 private:
  static std::string split_of(const DataSource& source) {
    return source.split.empty() ? "train" : source.split;
  }

  Data described(const DataSource& source) const {
    const std::string part = source.data_files.empty() ? split_of(source) : source.data_files[0];
    return {.name = fmt::format("{} ({})", id_, part), .source = source};
  }

  FileNames matching(const FileNames& patterns) const {
    const auto listing = nlohmann::json::parse(repository_.listing());
    FileNames names;
    for (const std::string& pattern : patterns) {
      const size_t before = names.size();
      for (const auto& sibling : listing.at("siblings")) {
        const std::string name = sibling.at("rfilename");
        const bool is_data = kind_of(name).format != Format::unknown && !describes_data(name);
        if (is_data && ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0) names.push_back(name);
      }
      if (names.size() == before) refuse("has no data file {:?}; correct data_files", pattern);
    }
    return names;
  }

  std::string id_;
  hub::Repository repository_;
};

// As in TRL, a job that evaluates takes the test split unless it names other data for that.
std::string held_out_split(const JobSpec& job) {
  const DataSpec& data = job.data;
  if (data.names_held_out()) return "";
  const bool evaluates = job.output.evaluation.unit != Interval::Every::never;
  return data.dataset.test_split.empty() && evaluates ? "test" : data.dataset.test_split;
}

DataSource split_as_source(const JobSpec& job, std::string split, const char* setting) try {
  const DatasetSpec& spec = job.data.dataset;
  const RowSlice slice = take_slice(split);
  return {.path = spec.name,
          .config = spec.config,
          .revision = spec.revision,
          .split = std::move(split),
          .rows = {.slice = slice}};
} catch (const Refusal& cause) {
  refuse("{} {}", setting, cause.what());
}

// A card's patterns may put a file into both splits.
void leave_out_held_files(FileNames& names, const FileNames& held_names, LeftOut& left_out) {
  const std::set<std::string> held(held_names.begin(), held_names.end());
  std::erase_if(names, [&](const std::string& name) {
    if (held.contains(name)) left_out.add("in the held-out split too", name);
    return held.contains(name);
  });
}

// Scoring alone needs no training rows, unless they are what is scored.
bool needs_training_rows(const JobData& data, const JobSpec& job) {
  return job.trains || data.eval.empty();
}

void add_named_dataset(JobData& data, const JobSpec& job) {
  const std::string& id = job.data.dataset.name;
  if (!hub::is_repo_id(id) || is_there(id)) {
    refuse("{} is a path or no Hub id; write owner/name, or give your own files with --data_path",
           job.settings.describe("dataset_name"));
  }
  const DataSource train =
      split_as_source(job, job.data.dataset.train_split, "dataset_train_split");
  const DataSource test = split_as_source(job, held_out_split(job), "dataset_test_split");
  HubDataset dataset(train, job);

  // Both splits are checked before either is downloaded.
  FileNames names = dataset.list(train, "dataset_train_split");
  const FileNames held =
      test.split.empty() ? FileNames() : dataset.list(test, "dataset_test_split");
  // If the job itself names one split for both, its files stay, and the banner reports any overlap.
  if (test.split != train.split) leave_out_held_files(names, held, dataset.left_out);
  if (names.empty()) {
    refuse("{}: every file of the split {:?} is in the held-out split {:?}; hold out another", id,
           train.split, test.split);
  }
  dataset.left_out.announce(id);
  if (!held.empty()) data.eval.push_back(dataset.fetch(test, held, job.data.max_eval_rows));
  if (needs_training_rows(data, job)) {
    data.train.push_back(job.data.streams ? dataset.stream(train, std::move(names))
                                          : dataset.fetch(train, names, job.data.max_train_rows));
  }
  dataset.mark_complete();
}

}  // namespace

void add_hub_data(JobData& data, const JobSpec& job) {
  if (!job.data.dataset.name.empty()) add_named_dataset(data, job);
  for (const auto& [source, is_held_out, index] : std::exchange(data.wanted, {})) {
    if (!is_held_out && !needs_training_rows(data, job)) continue;
    HubDataset dataset(source, job);
    FileNames names = dataset.list(source, "datasets");
    dataset.left_out.announce(source.path);
    if (is_held_out) {
      data.eval[index] = dataset.fetch(source, names, job.data.max_eval_rows);
    } else {
      data.train[index] = job.data.streams ? dataset.stream(source, std::move(names))
                                           : dataset.fetch(source, names, job.data.max_train_rows);
    }
    dataset.mark_complete();
  }
  if (!needs_training_rows(data, job)) data.train.clear();
}

}  // namespace xlaunch
