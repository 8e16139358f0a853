#include "runtime/job/settings/table/watch_settings.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"

namespace xlaunch {

namespace {

bool means_nothing(std::string_view word) {
  return word.empty() || word == "none" || word == "null";
}

Field loggers(WatchSpec& watch) {
  return {Field::Kind::list, "tensorboard|mlflow|wandb|none", "tensorboard, mlflow, wandb or none",
          [&watch](std::string_view text) {
            const std::string known = Loggers(text).known;
            watch.tensorboard = is_listed("tensorboard", known);
            watch.mlflow = is_listed("mlflow", known);
            watch.wandb = is_listed("wandb", known);
            return true;
          }};
}

Field text_or_none(std::string& target, const char* placeholder) {
  return {Field::Kind::text, placeholder, "some text", [&target](std::string_view text) {
            target = means_nothing(to_lower(trim(text))) ? "" : text;
            return true;
          }};
}

// Settings are stored with the run, so a password must not be among them.
Field server_address(std::string& target) {
  return {Field::Kind::text, "URL", "an address", [&target](std::string_view text) {
            if (text.find('@') != std::string_view::npos) {
              refuse(
                  "holds a user or a password; give those in MLFLOW_TRACKING_USERNAME and "
                  "MLFLOW_TRACKING_PASSWORD");
            }
            target = text;
            return true;
          }};
}

// transformers' default is None, which leaves it to the organisation.
Field true_unless_false(bool& target) {
  Field field = field::boolean(target);
  field.store = [store = field.store](std::string_view text) {
    return store(means_nothing(to_lower(trim(text))) ? "true" : text);
  };
  return field;
}

}  // namespace

Loggers::Loggers(std::string_view text) {
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(" \t\n,[]{}\"'"), text.size());
    std::string word = to_lower(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    // transformers would take every tracker that is installed, and send the run there unasked.
    if (word == "all") word = "tensorboard";
    if (is_listed(word, "tensorboard mlflow wandb")) {
      if (!is_listed(word, known)) known += (known.empty() ? "" : " ") + word;
    } else if (!means_nothing(word)) {
      others += (others.empty() ? "" : ", ") + word;
    }
  }
}

SettingGroup watch_settings(WatchSpec& watch) {
  using namespace field;
  return {"Watching",
          {
              {{"report_to"},
               loggers(watch),
               "none",
               "The trackers that get each line of metrics.jsonl too"},
              {{"logging_dir"},
               text_or_none(watch.logging_dir, "FOLDER"),
               "",
               "Where TensorBoard's files go; by default OUTPUT_DIR/tensorboard"},
              {{"run_name"},
               text_or_none(watch.run_name, "NAME"),
               "",
               "The run's name in MLflow and W&B; by default the output folder's"},
              {{"project"},
               text_or_none(watch.project, "NAME"),
               "",
               "MLflow's experiment and W&B's project"},
              {{"mlflow_tracking_uri"},
               server_address(watch.mlflow_uri),
               "",
               "The MLflow server, instead of MLFLOW_TRACKING_URI"},
              {{"wandb_entity"},
               text_or_none(watch.wandb_entity, "NAME"),
               "",
               "W&B's team, instead of WANDB_ENTITY"},
              {{"wandb_mode"},
               choice<std::string>(
                   watch.wandb_mode,
                   {{"online", "online"}, {"offline", "offline"}, {"disabled", "disabled"}}),
               "",
               "W&B's mode, instead of WANDB_MODE"},
              {{"profile"},
               boolean(watch.profile),
               "false",
               "Trace some updates into OUTPUT_DIR/trace.json, which Perfetto opens"},
              {{"profile_from"},
               integer(watch.profile_from, 1),
               "",
               "The first update to trace; by default the first that runs"},
              {{"profile_steps"}, integer(watch.profile_steps, 1), "10", "Updates to trace"},
          }};
}

SettingGroup push_settings(PushSpec& push) {
  return {"Uploading",
          {
              {{"push_to_hub"},
               field::boolean(push.is_wanted),
               "false",
               "Upload the result to the Hugging Face Hub once it is trained"},
              {{"hub_model_id"},
               text_or_none(push.repository, "ID"),
               "",
               "The repository, as NAME or OWNER/NAME; by default the output folder's name"},
              {{"hub_revision"}, text_or_none(push.branch, "NAME"), "", "Its branch, if not main"},
              {{"hub_private_repo"},
               true_unless_false(push.is_private),
               "true",
               "With false, a new repository is public, and a public one is written to"},
          }};
}

}  // namespace xlaunch
