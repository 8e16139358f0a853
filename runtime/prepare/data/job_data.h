#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "runtime/job/settings/data_sources.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

// Files of a Hub data set that are not here yet.
struct RemoteFiles {
  std::string repository;
  std::string commit;
  std::vector<std::string> names;
};

// One source of rows, found.
struct Data {
  // As messages name it.
  std::string name;
  std::vector<std::filesystem::path> files;
  // Instead of those, if the job streams them.
  RemoteFiles remote;
  DataSource source;
};

struct JobData {
  std::vector<Data> train;
  std::vector<Data> eval;
  // The sources that add_hub_data is to find.
  struct Wanted {
    DataSource source;
    bool is_held_out = false;
    // Its place in `train` or `eval`.
    size_t index = 0;
  };
  std::vector<Wanted> wanted;
};

// What the job's paths name. A file that is held out, by eval_data_path or by its own name, is not
// among the training files. Says which files it leaves out.
JobData find_local_data(const JobSpec& job);
// The same for data_path and eval_data_path alone, as the training and the held-out data. Either
// may have no files.
std::pair<Data, Data> find_named_files(const JobSpec& job);

// All files that the job's data_path names, whichever split their names suggest.
std::vector<std::filesystem::path> find_prompt_files(const JobSpec& job);

// Finds the job's Hub data sets, if it has any, and downloads them if need be.
void add_hub_data(JobData& data, const JobSpec& job);

inline constexpr const char* quick_start_model = "HuggingFaceTB/SmolLM2-135M-Instruct";

// Points `data` at the built-in conversations, and at their held-out part unless the user chose
// one.
void use_quick_start_data(DataSpec& data);

// A small untrained Llama with a byte-level tokenizer and a chat template, written to the cache.
std::filesystem::path built_in_model_folder();

}  // namespace xlaunch
