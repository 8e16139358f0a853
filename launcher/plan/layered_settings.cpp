#include "launcher/plan/layered_settings.h"

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {
namespace {

bool mean_the_same(std::string_view first, std::string_view second) {
  const auto number = parse_real(first);
  const auto truth = parse_boolean(first);
  return (number && number == parse_real(second)) || (truth && truth == parse_boolean(second)) ||
         to_lower(trim(first)) == to_lower(trim(second));
}

}  // namespace

LayeredSettings::LayeredSettings(JobSettings given, bool quiet, Objections& objections)
    : settings_(std::move(given)), quiet_(quiet), objections_(objections) {
  // A flag beats the recipe's precision under whichever name the recipe gives it.
  for (const auto& [name, other] : {std::pair{"bf16", "fp16"}, {"fp16", "bf16"}}) {
    const auto flag = find(name);
    if (!flag || flag->layer != Layer::flag) continue;
    const bool is_on = is(name, "true");
    for (const auto& [rival, disagrees] :
         {std::pair{other, is_on && is(other, "true")},
          {"mixed_precision", is_on != is("mixed_precision", name)}}) {
      if (const auto held = find(rival); held && held->layer < Layer::flag && disagrees) {
        announce_override(*flag, *take(rival));
      }
    }
  }
}

std::optional<Key> LayeredSettings::find(std::string_view name) const {
  const JobSettings::Value* value = settings_.find(name);
  if (value == nullptr) return std::nullopt;
  if (const auto offer = offers_.find(name); offer != offers_.end()) return offer->second;
  if (value->source.starts_with('-')) return Key{{value->text, value->source}, Layer::flag};
  return Key{{value->text, fmt::format("{}: {}", value->source, name)}, Layer::recipe};
}

bool LayeredSettings::is(std::string_view name, std::string_view value) const {
  const JobSettings::Value* given = settings_.find(name);
  return given != nullptr && mean_the_same(given->text, value);
}

std::optional<Key> LayeredSettings::take(std::string_view name) {
  std::optional<Key> key = find(name);
  settings_.take(name);
  offers_.erase(std::string(name));
  return key;
}

bool LayeredSettings::offer(std::string_view name, const std::string& value, const Key& from) {
  if (const auto held = find(name)) {
    const bool agree = is(name, value);
    if (agree && held->layer >= from.layer) return true;
    if (held->layer == from.layer) {
      refuse("{} contradicts {}; keep one", from.quoted(), held->quoted());
    }
    if (held->layer > from.layer) {
      announce_override(*held, from);
      return false;
    }
    if (!agree) announce_override(from, *held);
    settings_.take(name);
  }
  settings_.set(name, {value, from.source});
  offers_.insert_or_assign(std::string(name), from);
  return true;
}

void LayeredSettings::offer(std::string_view name, const std::optional<Key>& key) {
  if (key) offer(name, *key);
}

void LayeredSettings::offer_default(std::string_view name, const std::string& value,
                                    std::string source) {
  if (!find(name)) offer(name, Key{{value, std::move(source)}, Layer::tool_default});
}

std::optional<Key> LayeredSettings::precision() const {
  for (const char* value : {"bf16", "fp16", "no"}) {
    auto key = is(value, "true")              ? find(value)
               : is("mixed_precision", value) ? find("mixed_precision")
                                              : std::nullopt;
    if (key) return Key{{value, key->source}, key->layer};
  }
  return std::nullopt;
}

// --bf16 and --fp16 say the same as --mixed_precision, or rule one of its values out.
void LayeredSettings::offer_precision(const std::string& value, const Key& from) {
  for (const char* name : {"bf16", "fp16"}) {
    const auto held = find(name);
    if (!held || held->to_bool() == (value == name)) continue;
    if (held->layer > from.layer) return announce_override(*held, from);
    // In one layer, make_job_spec refuses the pair.
    if (held->layer < from.layer) announce_override(from, *take(name));
  }
  offer("mixed_precision", value, from);
}

void LayeredSettings::announce_override(const Key& stronger, const Key& weaker) const {
  if (!quiet_ && weaker.layer != Layer::tool_default) {
    notice("{} overrides {}", stronger.quoted(), weaker.quoted());
  }
}

void LayeredSettings::idle(const Key& key, std::string_view reason) {
  const size_t colon = key.source.rfind(": ");
  const std::string name = colon == std::string::npos ? key.source : key.source.substr(colon + 2);
  settings_.note_idle({name, key.source.substr(0, colon), std::string(reason)});
  std::string& names = idle_names_by_reason_[std::string(reason)];
  names += (names.empty() ? "" : ", ") + name;
}

void LayeredSettings::idle(const ConfigKeys::Entries& keys, std::string_view reason) {
  for (const auto& [path, key] : keys) idle(key, reason);
}

void LayeredSettings::object(const Key& key, std::string_view complaint) {
  objections_.attempt([&] { key.reject(complaint); });
}

void LayeredSettings::object_to_rest(const ConfigKeys& keys, std::string_view tool) {
  keys.object_to_rest(tool, objections_);
}

JobSettings LayeredSettings::finish() {
  objections_.refuse_if_any();
  for (const auto& [reason, names] : idle_names_by_reason_) {
    if (!quiet_) notice("without effect here ({}): {}", reason, names);
  }
  return std::move(settings_);
}

}  // namespace xlaunch
