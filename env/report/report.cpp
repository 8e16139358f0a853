#include "env/report/report.h"

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/machine/cuda.h"

namespace xlaunch {
namespace {

class Examiner {
 public:
  explicit Examiner(const Json& report) : report_(report) {}

  Json examine() {
    check_broken_parts();
    check_host();
    check_gpus();
    check_interfaces("NCCL_SOCKET_IFNAME");
    check_interfaces("GLOO_SOCKET_IFNAME");
    return findings_;
  }

 private:
  // Null wherever the path leads nowhere.
  Json at(const std::string& path) const {
    const Json::json_pointer pointer(path);
    return report_.contains(pointer) ? report_[pointer] : Json();
  }

  std::string text(const std::string& path) const {
    return at(path).is_string() ? at(path).get<std::string>() : "";
  }

  void add(const std::string& problem, std::string_view remedy) {
    findings_.push_back({{"problem", problem}, {"remedy", remedy}});
  }

  void check_broken_parts() {
    for (const auto& [part, remedy] :
         {std::pair{"libtorch", "build or install xlaunch again; launching scripts works without"},
          {"nvidia", "run nvidia-smi; after a driver update, reboot; in a container, pass --gpus"},
          {"python", "name a working interpreter in PYTHON_EXEC; `xlaunch train` needs none"},
          {"config", "correct the file, or write a new one with `xlaunch config`"}}) {
      const std::string error = text(fmt::format("/{}/error", part));
      if (!error.empty()) add(fmt::format("{}: {}", part, error), remedy);
    }
  }

  void check_host() {
    if (at("/cpus/bf16") == false) {
      add("this CPU has no bf16 instructions", "train on it with --mixed_precision no");
    }
    if (const Json quota = at("/cpus/cgroup_quota");
        !quota.is_null() && quota < at("/cpus/allowed")) {
      add(fmt::format("the cgroup allows {} CPUs' worth of time on {} CPUs", quota.dump(),
                      at("/cpus/allowed").dump()),
          "start no more workers than the quota, or raise it");
    }
    if (at("/config/needs_gpus") == true && at("/nvidia/visible").empty()) {
      add("the config asks for GPUs, and none is visible", "add --cpu, or run `xlaunch config`");
    }
  }

  void check_gpus() {
    const Json gpus = at("/nvidia/gpus");
    if (gpus.empty()) return;
    if (at("/nvidia/visible").empty()) {
      add("none of the GPUs is visible", "check CUDA_VISIBLE_DEVICES and the job's allocation");
    }
    if (at("/xlaunch/cuda") == false) {
      add("this xlaunch trains on the CPU only", rebuild_for_gpus);
    }
    if (at("/nvidia/misreports_peer_to_peer") == true) {
      add("this driver offers RTX 40 cards a peer-to-peer that they lack",
          "update it to 550.40.07 or later, or set NCCL_P2P_DISABLE=1 and NCCL_IB_DISABLE=1");
    }
    if (const Json shm = at("/memory/shm_free_bytes"); gpus.size() > 1 && shm < (1 << 30)) {
      add("/dev/shm has less than 1 GiB for NCCL", "start the container with --shm-size 8g");
    }
    for (const auto& [index, gpu] : gpus.items()) {
      if (gpu["bf16"] == false) add(fmt::format("GPU {} has no bf16", index), "use fp16 on it");
      if (gpu["in_use"] == true) {
        add(fmt::format("GPU {} is in use", index),
            "end its processes, or avoid it with --gpu_ids");
      }
      if (gpu["weakness"].is_string()) {
        add(fmt::format("GPU {} {}", index, gpu["weakness"].get<std::string>()),
            "have it checked, or avoid it with --gpu_ids");
      }
    }
    const auto major = [&](const char* path) {
      return std::strtol(text(path).c_str(), nullptr, 10);
    };
    if (!text("/python/torch").empty() && text("/python/torch_cuda").empty()) {
      add("Python's torch is built without CUDA", "install a CUDA build of torch");
    }
    for (const auto& [user, path] : {std::pair{"Python's torch", "/python/torch_cuda"},
                                     {"this xlaunch", "/libtorch/cuda_version"}}) {
      if (major("/nvidia/driver_cuda") > 0 && major(path) > major("/nvidia/driver_cuda")) {
        add(fmt::format("{} needs CUDA {}, and the driver has {}", user, text(path),
                        text("/nvidia/driver_cuda")),
            "update the driver, or install a torch for the older CUDA");
      }
    }
  }

  // NCCL takes prefixes, exact names after "=", and names to leave out after "^".
  void check_interfaces(const char* variable) {
    const std::string wanted = text(fmt::format("/variables/{}", variable));
    if (wanted.empty() || wanted.starts_with('^')) return;
    const Json network = at("/network");
    std::istringstream prefixes(wanted.substr(wanted.starts_with('=') ? 1 : 0));
    for (std::string prefix; std::getline(prefixes, prefix, ',');) {
      for (const auto& interface : network.items()) {
        if (interface.key().starts_with(prefix)) return;
      }
    }
    add(fmt::format("{}={} matches no interface", variable, wanted),
        "unset it, or name one of those under network");
  }

  const Json& report_;
  Json findings_ = Json::array();
};

// "memory_bytes": 1024 reads as "memory", "1.0 KiB".
std::string_view label_of(std::string_view key) {
  return key.ends_with("_bytes") ? key.substr(0, key.size() - 6) : key;
}

std::string in_one_line(std::string_view key, const Json& value) {
  if (value.empty()) return "none";
  if (value.is_string()) return value;
  if (value.is_boolean()) return value == true ? "yes" : "no";
  if (value.is_number()) return key.ends_with("_bytes") ? format_bytes(value) : value.dump();
  std::string text;
  for (const auto& [name, item] : value.items()) {
    if (item.is_null()) continue;
    if (!text.empty()) text += value.is_object() ? ", " : item.is_object() ? "; " : " ";
    if (value.is_object()) text += fmt::format("{} ", label_of(name));
    text += in_one_line(name, item);
  }
  return text;
}

// A line for each topic, since all that is known of a GPU would fill several.
std::string rows_of_gpu(const std::string& index, const Json& gpu) {
  const std::vector<std::vector<const char*>> topics = {
      {"name", "memory_bytes", "free_bytes", "capability", "bf16"},
      {"uuid", "near_cpus"},
      {"utilization_percent", "ecc_errors", "pcie_lanes", "nvlinks"},
      {"links", "peer_to_peer"},
      {"processes"},
      {"mig_instances"},
      {"fault", "weakness"}};
  std::string text;
  for (const auto& keys : topics) {
    Json facts;
    for (const char* key : keys) {
      if (gpu.contains(key) && !gpu[key].empty()) facts[key] = gpu[key];
    }
    if (facts.empty()) continue;
    text +=
        fmt::format("  {:<24} {}\n", text.empty() ? "GPU " + index : "", in_one_line("", facts));
  }
  return text;
}

std::string rows_of(const Json& section) {
  std::string text;
  const auto row = [&](std::string_view key, const Json& value) {
    text += fmt::format("  {:<24} {}\n", label_of(key), in_one_line(key, value));
  };
  for (const auto& [key, value] : section.items()) {
    if (key == "settings") {
      text += rows_of(value);
    } else if (key == "gpus") {
      for (const auto& [index, gpu] : value.items()) text += rows_of_gpu(index, gpu);
    } else {
      row(key, value);
    }
  }
  return text;
}

}  // namespace

void add_findings(Json& report) {
  Json findings = Examiner(report).examine();
  report["findings"] = std::move(findings);
}

std::string report_as_text(const Json& report) {
  std::string text;
  for (const auto& [name, section] : report.items()) {
    if (name == "format_version" || name == "findings") continue;
    text += section.empty() ? name + ": none\n" : fmt::format("{}\n{}", name, rows_of(section));
  }
  text += report["findings"].empty() ? "findings: none\n" : "findings\n";
  for (const Json& finding : report["findings"]) {
    text += fmt::format("  - {}; {}\n", finding["problem"].get<std::string>(),
                        finding["remedy"].get<std::string>());
  }
  return text;
}

}  // namespace xlaunch
