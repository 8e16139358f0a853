#include "runtime/job/settings/table/settings_table.h"

#include "env/base/error.h"
#include "runtime/job/settings/table/adapter_settings.h"
#include "runtime/job/settings/table/batch_settings.h"
#include "runtime/job/settings/table/layout_settings.h"
#include "runtime/job/settings/table/objective_settings.h"
#include "runtime/job/settings/table/optimizer_settings.h"
#include "runtime/job/settings/table/output_settings.h"
#include "runtime/job/settings/table/precision_settings.h"
#include "runtime/job/settings/table/stand_in_settings.h"
#include "runtime/job/settings/table/watch_settings.h"

namespace xlaunch {

namespace {

// The launcher reads these and hands on only what follows from them, so no field holds them.
SettingGroup launcher_settings() {
  const auto source = [](Field::Kind kind, const char* placeholder) {
    return Field{kind, placeholder, placeholder, [](std::string_view) { return true; }};
  };
  const Field json = source(Field::Kind::text, "FILE|JSON");
  return {"Other tools' files, and other hardware",
          {
              {{"deepspeed"}, json, "", "A DeepSpeed config"},
              {{"fsdp"},
               source(Field::Kind::boolean, "[OPTIONS]"),
               "",
               R"(Shard as FSDP does; alone, or with options such as "full_shard offload")"},
              {{"fsdp_config"}, json, "", "FSDP's settings, of version 1 or 2"},
              {{"parallelism_config"}, json, "", "accelerate's mesh sizes"},
              {{"assume_device"},
               source(Field::Kind::text, "NAME"),
               "",
               "For `xlaunch plan`: GPUs such as rtx3090, v100-32gb, a100-40gb or h100"},
              {{"assume_host_memory"},
               source(Field::Kind::text, "GIB"),
               "",
               "With assume_device: each node's memory, which offloaded state must fit"},
          }};
}

}  // namespace

std::vector<SettingGroup> settings_table(JobSpec& job) {
  std::vector<SettingGroup> table = input_settings(job);
  for (SettingGroup& group : objective_settings(job.objective)) table.push_back(std::move(group));
  table.push_back(adapter_settings(job.adapter));
  table.push_back(batch_settings(job));
  table.push_back(optimizer_settings(job));
  table.push_back(muon_settings(job.optimizer.muon));
  table.push_back(precision_settings(job));
  table.push_back(layout_settings(job));
  table.push_back(output_settings(job.output));
  table.push_back(watch_settings(job.watch));
  table.push_back(push_settings(job.push));
  table.push_back(stand_in_settings(job));
  table.push_back(launcher_settings());
  return table;
}

const std::vector<SettingGroup>& training_rows() {
  static JobSpec unused;
  static const std::vector<SettingGroup> table = settings_table(unused);
  return table;
}

const SettingRow* find_training_row(std::string_view name) {
  for (const SettingGroup& group : training_rows()) {
    if (const SettingRow* row = find_row(group.settings, name)) return row;
  }
  return nullptr;
}

void store_setting(const SettingRow& row, const Setting& setting) {
  try {
    if (row.field.store(setting.value)) return;
  } catch (const Refusal& cause) {
    refuse("{}: {}: {}", setting.source, row.name(), cause.what());
  }
  refuse("{}: {:?} is no value for {}; use {}", setting.source, setting.value, row.name(),
         row.field.expected);
}

}  // namespace xlaunch
