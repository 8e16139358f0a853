#include "launcher/options/gpu_choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/base/words.h"
#include "env/machine/cuda.h"
#include "env/machine/devices.h"
#include "env/machine/gpus.h"

namespace xlaunch {
namespace {

// How often `entries` name that GPU, in any spelling.
ptrdiff_t count_gpu(const std::vector<std::string>& entries, const std::string& wanted) {
  const Gpu* gpu = find_gpu(installed_gpus(), wanted);
  return std::ranges::count_if(entries, [&](const std::string& entry) {
    return entry == wanted || (gpu != nullptr && find_gpu(installed_gpus(), entry) == gpu);
  });
}

// CUDA puts the fastest card first and skips a dead one, where NVML counts along the bus.
bool numbers_are_ambiguous(const GpuSurvey& survey) {
  return std::ranges::any_of(survey.cards, [&](const Gpu& card) {
    return !card.fault.empty() || (card.name != survey.cards.front().name &&
                                   get_variable("CUDA_DEVICE_ORDER") != "PCI_BUS_ID");
  });
}

// So that the cards which were planned for and checked are the ones that train.
void name_by_uuid(const std::vector<std::string>& entries, Variables& variables) {
  std::vector<std::string> uuids;
  std::vector<std::string> labels;
  for (const std::string& entry : entries) {
    const Gpu* gpu = find_gpu(installed_gpus(), entry);
    if (gpu == nullptr || gpu->uuid.empty()) return;
    uuids.push_back(gpu->uuid);
    labels.push_back(gpu->label());
  }
  variables["CUDA_VISIBLE_DEVICES"] = fmt::format("{}", fmt::join(uuids, ","));
  notice("this machine's GPUs differ, so they are numbered as by nvidia-smi: using {}",
         fmt::join(labels, ", "));
}

void disable_peer_to_peer(const LaunchOptions& options, Variables& variables) {
  std::vector<std::string> added;
  for (const char* name : {peer_to_peer_variable, "NCCL_IB_DISABLE"}) {
    if (variables.try_emplace(name, "1").second) added.push_back(fmt::format("{}=1", name));
  }
  if (added.empty() || options.logs.quiet) return;
  notice("setting {}: driver {} offers RTX 40 cards a peer-to-peer that they lack",
         fmt::join(added, " and "), installed_gpus().driver);
}

}  // namespace

std::vector<std::string> choose_gpus(const Settings& settings) {
  const Setting* ids = find_setting(settings, "gpu_ids");
  if (ids == nullptr || to_lower(ids->value) == "all") return visible_gpus();
  // As typed into `accelerate config`, it may be [0,1].
  std::string list = ids->value;
  std::erase_if(list, [](char c) { return c == '[' || c == ']'; });
  std::vector<std::string> chosen = split_list(list);
  // Where the driver is there to ask, an empty variable is known to hide every GPU.
  const char* inherited = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool limits =
      inherited != nullptr && (*inherited != '\0' || !installed_gpus().cards.empty());
  for (const std::string& id : chosen) {
    if (!is_digits(id) && !id.starts_with("GPU-") && !id.starts_with("MIG-")) {
      ids->reject("must be all, or a list of numbers or UUIDs such as 0,1");
    }
    if (count_gpu(chosen, id) > 1) ids->reject("names a GPU twice; name each once");
    if (limits && count_gpu(split_list(inherited), id) == 0) {
      ids->reject(
          fmt::format("reaches outside CUDA_VISIBLE_DEVICES={}; choose among those", inherited));
    }
  }
  return chosen;
}

std::vector<std::string> working_gpus(const LaunchOptions& options, const Program& program) {
  if (program.native && !program.on_gpus) return {};
  const auto count = std::min(std::ssize(options.gpus), ptrdiff_t{options.local_workers});
  return {options.gpus.begin(), options.gpus.begin() + count};
}

void set_gpu_variables(const LaunchOptions& options, const Program& program, Variables& variables) {
  const Setting* gpu_ids = find_setting(options.given, "gpu_ids");
  if (gpu_ids != nullptr && to_lower(gpu_ids->value) != "all" && !options.cpu) {
    variables["CUDA_VISIBLE_DEVICES"] = fmt::format("{}", fmt::join(options.gpus, ","));
  }
  if (program.native) variables[device_variable] = program.on_gpus ? "cuda" : "cpu";

  const std::vector<std::string> working = working_gpus(options, program);
  if (working.empty()) return;
  if (program.native && std::ranges::any_of(working, is_digits) &&
      numbers_are_ambiguous(installed_gpus())) {
    name_by_uuid(working, variables);
  }
  // accelerate's scripts refuse to start without these even on one of the cards.
  const bool needs_them = program.native ? options.max_world_size() > 1 : options.as_accelerate;
  if (needs_them && misreports_peer_to_peer(installed_gpus())) {
    disable_peer_to_peer(options, variables);
  }
}

}  // namespace xlaunch
