#include "runtime/job/import/import.h"

#include "env/base/error.h"

namespace xlaunch {

Import::Import(JobSettings given, bool quiet, Objections& objections)
    : settings_(std::move(given)), quiet_(quiet), objections_(objections) {
  // A flag beats the recipe's precision under whichever name the recipe gives it.
  for (const auto& [name, other] : {std::pair{"bf16", "fp16"}, {"fp16", "bf16"}}) {
    const auto flag = find(name);
    if (!flag || flag->origin != Setting::Origin::flag) continue;
    const bool is_on = is(name, "true");
    for (const auto& [rival, disagrees] :
         {std::pair{other, is_on && is(other, "true")},
          {"mixed_precision", is_on != is("mixed_precision", name)}}) {
      if (const auto held = find(rival);
          held && held->origin < Setting::Origin::flag && disagrees) {
        note_override(*flag, *take(rival));
      }
    }
  }
}

std::optional<Setting> Import::find(std::string_view name) const {
  const Setting* setting = settings_.find(name);
  return setting != nullptr ? std::optional(setting->with_key(name)) : std::nullopt;
}

std::optional<Setting> Import::take(std::string_view name) {
  std::optional<Setting> setting = find(name);
  settings_.take(name);
  return setting;
}

std::optional<Setting> Import::sharding_size() const {
  return is("dp_shard_size", "1") ? std::nullopt : find("dp_shard_size");
}

std::optional<Setting> Import::precision() const {
  for (const char* value : {"bf16", "fp16", "no"}) {
    auto key = is(value, "true")              ? find(value)
               : is("mixed_precision", value) ? find("mixed_precision")
                                              : std::nullopt;
    if (key) return key->translated(value);
  }
  return std::nullopt;
}

bool Import::offer(std::string_view name, const std::string& value, const Setting& from) {
  const auto held = find(name);
  if (!held || held->origin != from.origin) {
    return settings_.set(name, from.translated(value), quiet_);
  }
  if (!is(name, value)) refuse("{} contradicts {}; keep one", from.quoted(), held->quoted());
  return true;
}

void Import::offer(std::string_view name, const std::optional<Setting>& key) {
  if (key) offer(name, key->value, *key);
}

void Import::offer(ConfigKeys& keys, std::initializer_list<Renaming> renamings) {
  for (const auto& [theirs, ours] : renamings) offer(ours, keys.take(theirs));
}

void Import::offer_default(std::string_view name, const std::string& value, std::string source) {
  settings_.suggest(name, Setting{value, std::move(source), Setting::Origin::tool_default});
}

// --bf16 and --fp16 say the same as --mixed_precision, or rule one of its values out.
void Import::offer_precision(const std::string& value, const Setting& from) {
  for (const char* name : {"bf16", "fp16"}) {
    const auto held = find(name);
    if (!held || held->to_bool() == (value == name)) continue;
    if (held->origin > from.origin) return note_override(*held, from);
    // If both have one origin, make_job_spec refuses the pair.
    if (held->origin < from.origin) note_override(from, *take(name));
  }
  offer("mixed_precision", value, from);
}

void Import::note_override(const Setting& stronger, const Setting& weaker) const {
  if (!quiet_) announce_override(stronger, weaker);
}

void Import::idle(const Setting& key, std::string_view reason) {
  const size_t colon = key.source.rfind(": ");
  const std::string name = colon == std::string::npos ? key.source : key.source.substr(colon + 2);
  settings_.note_idle({name, key.source.substr(0, colon), std::string(reason)});
  std::string& names = idle_names_by_reason_[std::string(reason)];
  names += (names.empty() ? "" : ", ") + name;
}

void Import::idle(const Settings& keys, std::string_view reason) {
  for (const auto& [path, key] : keys) idle(key, reason);
}

void Import::object(const Setting& key, std::string_view complaint) {
  objections_.attempt([&] { key.reject(complaint); });
}

void Import::object_to_rest(const ConfigKeys& keys, std::string_view tool) {
  keys.object_to_rest(tool, objections_);
}

JobSettings Import::finish() {
  objections_.refuse_if_any();
  for (const auto& [reason, names] : idle_names_by_reason_) {
    if (!quiet_) notice("without effect here ({}): {}", reason, names);
  }
  return std::move(settings_);
}

}  // namespace xlaunch
