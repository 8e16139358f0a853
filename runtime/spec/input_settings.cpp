// The rows of the settings table that say what the model and the data are.

#include "runtime/spec/job_spec.h"
#include "runtime/spec/setting.h"

namespace xlaunch {

std::vector<SettingGroup> input_settings(JobSpec& job) {
  using namespace field;
  return {
      {"Model",
       {
           {{"model_name_or_path"},
            text(job.model.name_or_path, "ID|FOLDER"),
            "",
            "A model on the Hugging Face Hub, or a folder that holds one"},
           {{"model_revision", "revision"},
            text(job.model.revision, "NAME"),
            "main",
            "The Hub model's branch, tag or commit"},
           {{"cache_dir"},
            text(job.model.cache_dir, "FOLDER"),
            "",
            "Where Hub files are kept, instead of the standard cache"},
           {{"local_files_only"},
            boolean(job.model.local_files_only),
            "false",
            "Never contact the Hub, as with HF_HUB_OFFLINE=1"},
       }},
      {"Data",
       {
           {{"data_path"}, text(job.data.path, "PATH"), "", "A data file, folder or glob"},
           {{"eval_data_path"},
            text(job.data.eval_path, "PATH"),
            "",
            "Held-out data, whose loss is reported"},
           {{"max_length", "max_seq_length", "model_max_length"},
            integer(job.data.max_length, 2, 1 << 24),
            "1024",
            "Tokens per example; longer ones are cut"},
       }},
  };
}

}  // namespace xlaunch
