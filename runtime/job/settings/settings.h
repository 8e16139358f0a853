#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "env/base/json.h"

namespace xlaunch {

// The launcher hands a job's settings to the prepare step and the workers in this variable.
inline constexpr const char* settings_variable = "XLAUNCH_SETTINGS";

// The settings that were given, as text under their current names, each with its source.
class JobSettings {
 public:
  struct Value {
    std::string text;
    std::string source;  // "--learning_rate", "job.yaml:4"
    bool operator==(const Value&) const = default;
  };

  // A key of another tool's that was given and changes nothing here.
  struct Idle {
    std::string name;
    std::string source;
    std::string reason;
  };

  // Reads `[recipe.yaml] [TRAIN]`. A flag wins over the recipe, and that is announced.
  static JobSettings from_arguments(const std::vector<std::string>& arguments);
  static JobSettings from_environment();
  std::string serialize() const;

  // Takes any spelling of a name, and refuses an unknown one. A later value replaces an earlier.
  void set(std::string_view name, Value value);
  // Sets a value only if none was given.
  void suggest(std::string_view name, Value value);

  std::optional<Value> take(std::string_view name);
  void note_idle(Idle idle) { idle_.push_back(std::move(idle)); }

  const Value* find(std::string_view name) const;
  // "max_steps=10 (job.yaml:3)", for messages.
  std::string describe(std::string_view name) const;
  const std::map<std::string, Value, std::less<>>& given() const { return given_; }
  const std::vector<Idle>& idle() const { return idle_; }
  // Every setting with its typed value, defaults included.
  Json to_json() const;

 private:
  std::map<std::string, Value, std::less<>> given_;
  std::vector<Idle> idle_;
};

// The settings table, as `--help` prints it.
std::string settings_help();

}  // namespace xlaunch
