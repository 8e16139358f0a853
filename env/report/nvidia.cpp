#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/machine/gpus.h"
#include "env/report/sections.h"

namespace xlaunch {
namespace {

Json number(int64_t value) {
  return value >= 0 ? Json(value) : Json();
}

Json text(const std::string& value) {
  return value.empty() ? Json() : Json(value);
}

// "0-23,48-71"
std::string as_ranges(const std::vector<int>& cpus) {
  std::string ranges;
  for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    ranges += fmt::format("{}{}", first == 0 ? "" : ",", cpus[first]);
    if (last > first) ranges += fmt::format("-{}", cpus[last]);
  }
  return ranges;
}

Json describe_gpu(const Gpu& gpu) {
  const int capability = gpu.capability;
  Json processes;
  for (const GpuProcess& process : gpu.processes) {
    processes.push_back({{"pid", process.pid}, {"used_bytes", number(process.used_bytes)}});
  }
  return {{"name", text(gpu.name)},
          {"memory_bytes", number(gpu.memory_bytes)},
          {"free_bytes", number(gpu.free_bytes)},
          {"capability",
           capability >= 0 ? Json(fmt::format("{}.{}", capability / 10, capability % 10)) : Json()},
          {"bf16", capability >= 0 ? Json(gpu.has_bf16()) : Json()},
          {"uuid", text(gpu.uuid)},
          {"utilization_percent", number(gpu.utilization_percent)},
          {"ecc_errors", number(gpu.ecc_errors)},
          {"near_cpus", text(as_ranges(gpu.near_cpus))},
          {"pcie_lanes", number(gpu.pcie_lanes)},
          {"nvlinks", number(gpu.nvlinks)},
          {"links", gpu.links},
          {"peer_to_peer", gpu.peer_to_peer},
          {"in_use", is_in_use(gpu)},
          {"processes", processes},
          {"fault", text(gpu.fault)},
          {"weakness", text(gpu.weakness)}};
}

}  // namespace

Json describe_nvidia() {
  const GpuSurvey survey = survey_gpus(Links::included);
  const std::vector<std::string> visible = visible_gpus(survey);
  if (!survey.has_library && survey.cards.empty()) return nullptr;
  if (!survey.error.empty()) return {{"error", survey.error}, {"visible", visible}};

  Json report{
      {"driver", text(survey.driver)},
      {"driver_cuda", survey.driver_cuda > 0 ? Json(cuda_version(survey.driver_cuda)) : Json()},
      {"misreports_peer_to_peer", misreports_peer_to_peer(survey)},
      {"visible", visible},
      {"gpus", Json::array()}};
  for (const Gpu& card : survey.cards) {
    report["gpus"].push_back(describe_gpu(card));
    if (!card.fault.empty()) report["error"] = fmt::format("{} {}", card.label(), card.fault);
  }
  for (const Gpu& instance : survey.instances) {
    report["gpus"][instance.index]["mig_instances"].push_back(
        {{"name", instance.name},
         {"uuid", instance.uuid},
         {"memory_bytes", number(instance.memory_bytes)}});
  }
  return report;
}

std::string cuda_version(int number) {
  return fmt::format("{}.{}", number / 1000, number % 1000 / 10);
}

}  // namespace xlaunch
