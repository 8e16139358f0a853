#include <cstdio>

#include "env/error.h"
#include "runtime/data/cache.h"
#include "runtime/data/encode_files.h"
#include "runtime/data/rows/data_files.h"
#include "runtime/data/token_rows.h"
#include "runtime/spec/inputs.h"
#include "runtime/spec/job_spec.h"
#include "runtime/spec/model_files.h"

namespace xlaunch {
namespace {

fs::path prepare_examples(const std::string& path, const JobSpec& job, int64_t vocab_size) {
  const auto files = find_data_files(path);
  const auto max_length = static_cast<size_t>(job.data.max_length);
  const EncodeRow encode = [&](const Value& row) {
    const Value* ids = row.find("input_ids");
    if (ids == nullptr || ids->is_missing()) refuse("the row has no input_ids; tokenize it first");
    Example example = read_token_row(row, vocab_size);
    if (example.ids.empty()) return Example{{0}, {ignored_label}};
    example.truncated = example.ids.size() > max_length;
    example.ids.resize(std::min(example.ids.size(), max_length));
    example.labels.resize(example.ids.size());
    return example;
  };
  Digest key;
  key.add(vocab_size).add(job.data.max_length);
  for (const fs::path& file : files) key.add_file(file);
  const CacheEntry entry{cache_folder() / "examples" / key.hex(),
                         [&](const fs::path& draft) {
                           ExamplesWriter writer(draft);
                           encode_files(files, [&] { return encode; }, writer);
                           writer.finish();
                         },
                         [](const fs::path& found) { const Examples readable(found); }};
  const Examples examples(entry.ensure());
  const ExampleCounts counts = examples.counts();
  if (counts.target_tokens == 0) {
    refuse("{}: no row has anything to learn within max_length={}; raise it, or check the labels",
           path, max_length);
  }
  if (counts.truncated + counts.without_targets > 0) {
    notice("{}: of {} rows, {} were cut to max_length={} and {} have nothing to learn", path,
           examples.size(), counts.truncated, max_length, counts.without_targets);
  }
  return entry.path;
}

int prepare() {
  const JobSpec job = make_job_spec(JobSettings::from_environment());
  Inputs inputs{job.model.name_or_path, job.data.path, fs::absolute(job.model.name_or_path)};
  const ModelFiles model = open_model_files(inputs.model_folder);
  inputs.train_examples = prepare_examples(job.data.path, job, model.config.vocab_size);
  if (!job.data.eval_path.empty()) {
    inputs.eval_examples = prepare_examples(job.data.eval_path, job, model.config.vocab_size);
  }
  std::puts(inputs.serialize().c_str());
  return 0;
}

}  // namespace
}  // namespace xlaunch

int main() {
  return xlaunch::run_main(xlaunch::prepare);
}
