#include "runtime/script/script_job.h"

#include <nlohmann/json.hpp>

#include "env/base/error.h"

namespace xlaunch {
namespace {

Json settings_as_json(const Settings& settings) {
  Json json = Json::object();
  for (const auto& [name, given] : settings) {
    json[name] = Json::array({given.value, given.source, given.origin, given.written});
  }
  return json;
}

Settings settings_in(const Json& json) {
  Settings settings;
  for (const auto& [name, given] : json.items()) {
    settings[name] = {given.at(0), given.at(1), given.at(2), given.at(3)};
  }
  return settings;
}

}  // namespace

ScriptLaunch ScriptLaunch::parse(std::string_view text) {
  if (text.empty()) return {};
  const Json json = parse_json(text, engine_variable);
  ScriptLaunch parsed{{.given = settings_in(json.at("launch")),
                       .local_workers = json.at("local_workers"),
                       .quiet = json.at("quiet")},
                      settings_in(json.at("layout"))};
  if (const std::string file = json.at("file"); !file.empty()) parsed.launch.accelerate_file = file;
  return parsed;
}

std::string ScriptLaunch::serialize() const {
  const auto& file = launch.accelerate_file;
  return Json{{"launch", settings_as_json(launch.given)},
              {"layout", settings_as_json(layout)},
              {"file", file ? std::filesystem::absolute(*file).string() : ""},
              {"local_workers", launch.local_workers},
              {"quiet", launch.quiet}}
      .dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

JobSpec ScriptLaunch::settle(const Json& from_script, bool speaks) const {
  LaunchSettings files = launch;
  files.quiet |= !speaks;
  JobSettings given;
  for (const Json& row : from_script) {
    const auto origin = row.at(3) ? Setting::Origin::tool_default : Setting::Origin::recipe;
    given.set(row.at(0).get<std::string>(), {row.at(1), row.at(2), origin}, /*quiet=*/true);
  }
  for (const auto& [name, flag] : layout) given.set(name, flag, files.quiet);
  JobSpec job = make_job_spec(import_settings(std::move(given), files, {}), DataNeed::optional);
  if (job.layout.context > 1) {
    refuse("{}: only `xlaunch train` splits rows among ranks; set it to 1 for a script",
           job.settings.describe("cp_size"));
  }
  return job;
}

MeshShape script_mesh(const JobSpec& job, int64_t world_size) {
  const Strategy strategy = job.layout.strategy.value_or(Strategy::zero3);
  return make_layout(job.layout, strategy, DType::fp32, world_size).mesh;
}

Json describe_settings(const JobSpec& job) {
  const Json values = job.settings.to_json();
  Json described = Json::object();
  for (const auto& [name, given] : job.settings.given()) {
    described[name] = Json::array({values.value(name, Json(given.value)), given.source});
  }
  return described;
}

}  // namespace xlaunch
