#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/job/import/config_keys.h"
#include "runtime/job/settings/objections.h"
#include "runtime/job/settings/settings.h"

namespace xlaunch {

// A key of another tool's that is a setting of ours under another name.
struct Renaming {
  std::string_view theirs;
  std::string_view ours;
};

// A job's settings while other tools' keys are translated into them. A reader offers each key as
// one of our settings, notes it as idle, or objects to it. The order of offers does not matter: the
// stronger origin wins.
class Import {
 public:
  // `given` holds the flags and the recipe.
  Import(JobSettings given, bool quiet, Objections& objections);

  // The value in force, if any was given or offered.
  std::optional<Setting> find(std::string_view name) const;
  bool is(std::string_view name, std::string_view value) const { return settings_.is(name, value); }
  std::optional<Setting> take(std::string_view name);
  // The dp_shard_size above 1 that contradicts a file's wish not to shard, if there is one.
  std::optional<Setting> sharding_size() const;
  // "no", "bf16" or "fp16", whichever of the three settings says so.
  std::optional<Setting> precision() const;

  // Whether the setting now has this value. Refuses two values of one origin.
  bool offer(std::string_view name, const std::string& value, const Setting& from);
  void offer(std::string_view name, const std::optional<Setting>& key);
  void offer(ConfigKeys& keys, std::initializer_list<Renaming> renamings);
  void offer_default(std::string_view name, const std::string& value, std::string source);
  void offer_precision(const std::string& value, const Setting& from);
  // For a key that a reader drops because it contradicts a setting of another name.
  void note_override(const Setting& stronger, const Setting& weaker) const;

  // Notes that a key, or those of a section, change nothing here.
  void idle(const Setting& key, std::string_view reason);
  void idle(const Settings& keys, std::string_view reason);

  // Notes that the job must be refused for this key, and lets the reader go on to find the others.
  void object(const Setting& key, std::string_view complaint);
  void object_to_rest(const ConfigKeys& keys, std::string_view tool);

  // Refuses all that was objected to. Otherwise names the idle keys, in a line for each reason.
  JobSettings finish();

 private:
  JobSettings settings_;
  bool quiet_;
  Objections& objections_;
  std::map<std::string, std::string> idle_names_by_reason_;
};

}  // namespace xlaunch
