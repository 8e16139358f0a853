#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "env/base/json.h"
#include "runtime/job/settings/given_settings.h"

namespace xlaunch {

// Something that another tool does and xlaunch does not, and the keys that ask for it.
struct MissingMethod {
  std::string_view name;
  // Between spaces: `key`, or `key=values|that|do|not|ask`. Null, false and 0 never ask.
  std::string_view keys;
};

// Another tool's recipe while its keys are taken, one by one, and turned into our settings. Lists
// of keys are between spaces, and one that ends in * stands for all that begin so.
class Translation {
 public:
  Translation(std::string tool, const std::vector<Given>& keys, FlagValues flags,
              Objections& objections);

  // Of a key that is not taken yet. Empty if it is absent or null.
  std::string text(const std::string& key) const;
  // Whether it is there, and is not false, 0 or empty.
  bool is_on(const std::string& key) const;
  bool has_flag(std::string_view names) const;
  // As a flag gives it, or else the recipe.
  std::string final_text(const std::string& key) const;
  // Empty for a null too.
  std::optional<Given> take(const std::string& key);
  // Empty also if it is not on.
  std::optional<Given> take_if_on(const std::string& key);

  void give(std::string name, std::string value, const Given& from);
  // Each is `theirs>ours`, or the one name of both.
  void rename(std::string_view pairs);
  // The tool's default, unless the recipe or a flag gives the setting or one of its `rivals`.
  void by_default(const std::string& name, std::string value, std::string_view rivals = "");

  // For the keys that only choose kernels or housekeeping, or that the tool itself ignores.
  void pass_over(std::string_view keys);
  void pass_over(const Given& key);
  // For a key of one of the recipe's sections, such as `trl`, that may be a setting of ours.
  void give_inner(const Given& section, const std::string& name, const Json& value,
                  std::string_view idle_names);
  void object(const Given& key, std::string_view complaint);
  void object_to_method(const Given& key, std::string_view method);
  void object_to(const std::vector<MissingMethod>& methods);
  // Runs `step`, and objects to the key with what that refuses.
  void attempt(const Given& key, const std::function<void()>& step);

  // The keys that are left keep their names.
  TranslatedRecipe finish();

 private:
  std::vector<Given> take_all(std::string_view pattern);
  bool is_decided(std::string_view names) const;
  void object_to_unknown(const Given& key);

  std::string tool_;
  std::map<std::string, Given> keys_;
  FlagValues flags_;
  Objections& objections_;
  std::vector<std::string> asked_;
  struct Default {
    Given given;
    std::string rivals;
  };
  std::vector<Default> defaults_;
  TranslatedRecipe result_;
};

// A list or a mapping as a recipe's reader wrote it, in which all scalars are text. Any other value
// is that text, and no key is null.
Json structure_of(const std::optional<Given>& key);
// Throws, as Json::get does, for a value that is no mapping.
Json::object_t mapping_of(const Json& value);
// A text as it stands in a Jinja template, where nothing in it has a meaning.
std::string jinja_literal(std::string_view text);
// DeepSpeed's files that come with a tool need not be here: their names say what they hold.
void translate_deepspeed(Translation& recipe);

// Each takes the keys that it knows.
void translate_axolotl(Translation& recipe);
void translate_axolotl_data(Translation& recipe, std::string_view objective);
void translate_llama_factory(Translation& recipe);
void translate_trl(Translation& recipe);

}  // namespace xlaunch
