#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "launcher/plan/config_keys.h"
#include "runtime/job/settings/settings.h"

namespace xlaunch {

// A job's settings while other tools' files are laid under and over them. The order of offers does
// not matter: the stronger layer wins, and each override is announced.
class LayeredSettings {
 public:
  // `given` holds the flags and the recipe.
  LayeredSettings(JobSettings given, bool quiet, Objections& objections);

  // The value in force, if any layer gave one.
  std::optional<Key> find(std::string_view name) const;
  bool is(std::string_view name, std::string_view value) const;
  std::optional<Key> take(std::string_view name);

  // Whether the setting now has this value. Refuses two values in one layer.
  bool offer(std::string_view name, const Key& key) { return offer(name, key.value, key); }
  bool offer(std::string_view name, const std::string& value, const Key& from);
  void offer(std::string_view name, const std::optional<Key>& key);
  void offer_default(std::string_view name, const std::string& value, std::string source);

  // "no", "bf16" or "fp16", whichever of the three settings says so.
  std::optional<Key> precision() const;
  void offer_precision(const std::string& value, const Key& from);

  void announce_override(const Key& stronger, const Key& weaker) const;
  // Notes that a key, or those of a section, change nothing here.
  void idle(const Key& key, std::string_view reason);
  void idle(const ConfigKeys::Entries& keys, std::string_view reason);

  // Notes that the job must be refused for this key, and lets the reader go on to find the others.
  void object(const Key& key, std::string_view complaint);
  void object_to_rest(const ConfigKeys& keys, std::string_view tool);

  // Names the idle keys, in a line for each reason.
  JobSettings finish();

 private:
  JobSettings settings_;
  bool quiet_;
  Objections& objections_;
  // As the other tool spells them. The settings that are not here came from a flag or the recipe.
  std::map<std::string, Key, std::less<>> offers_;
  std::map<std::string, std::string> idle_names_by_reason_;
};

}  // namespace xlaunch
