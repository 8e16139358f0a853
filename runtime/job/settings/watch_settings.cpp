#include "runtime/job/settings/watch_settings.h"

#include <algorithm>

#include "env/base/text.h"

namespace xlaunch {

namespace {

bool means_nothing(std::string_view word) {
  return word.empty() || word == "none" || word == "null";
}

Field loggers(bool& tensorboard) {
  return {Field::Kind::list, "tensorboard|none", "tensorboard or none",
          [&tensorboard](std::string_view text) {
            tensorboard = Loggers(text).tensorboard;
            return true;
          }};
}

Field folder_or_none(std::string& target) {
  return {Field::Kind::text, "FOLDER", "a folder", [&target](std::string_view text) {
            target = means_nothing(to_lower(trim(text))) ? "" : text;
            return true;
          }};
}

}  // namespace

Loggers::Loggers(std::string_view text) {
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(" \t\n,[]{}\"'"), text.size());
    const std::string word = to_lower(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
    if (word == "tensorboard" || word == "all") {
      tensorboard = true;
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
               loggers(watch.tensorboard),
               "none",
               "Write TensorBoard's event files too, whenever metrics.jsonl gets a line"},
              {{"logging_dir"},
               folder_or_none(watch.logging_dir),
               "",
               "Where those go; by default OUTPUT_DIR/tensorboard"},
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

}  // namespace xlaunch
