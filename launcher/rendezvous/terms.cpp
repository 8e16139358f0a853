#include "launcher/rendezvous/terms.h"

#include <fmt/ranges.h>

#include <set>

#include "env/base/message.h"
#include "env/base/text.h"
#include "env/base/version.h"

namespace xlaunch {
namespace {

constexpr size_t longest_value = 120;
constexpr size_t most_differences = 4;
constexpr const char* version_term = "xlaunch version";

// Short valid UTF-8, which is still different for different values.
std::string abridge(const std::string& value) {
  std::string start = value.substr(0, longest_value);
  start.resize(find_invalid_utf8(start).value_or(start.size()));
  return start == value ? value : fmt::format("{}... ({:.12})", start, sign("", {value}));
}

}  // namespace

Terms make_terms(const LaunchOptions& options, const Program& program, int max_restarts) {
  const RendezvousOptions& rendezvous = options.rendezvous;
  Terms terms = program.fingerprint;
  terms[version_term] = version();
  terms["command"] = program.native ? "train" : "a program";
  if (program.on_gpus) terms["device"] = "cuda";
  terms["--nnodes"] = rendezvous.min_nodes == rendezvous.max_nodes
                          ? std::to_string(rendezvous.max_nodes)
                          : fmt::format("{}:{}", rendezvous.min_nodes, rendezvous.max_nodes);
  terms["--rdzv_backend"] =
      rendezvous.backend == RendezvousOptions::Backend::fixed ? "static" : "elastic";
  terms["--max_restarts"] = std::to_string(max_restarts);
  terms["keep_alive_interval"] = fmt::format("{}", rendezvous.keep_alive_interval.count());
  terms["keep_alive_max_attempt"] = std::to_string(rendezvous.keep_alive_max_attempt);
  if (options.given.contains("num_processes")) {
    terms["--num_processes"] = std::to_string(options.max_world_size());
  }
  if (options.mixed_precision && options.mixed_precision->value != "no") {
    terms["--mixed_precision"] = options.mixed_precision->value;
  }
  for (const auto& [name, setting] : options.training) {
    // Nodes may keep their files in different places.
    if (!name.ends_with("_file") && !name.ends_with("_path")) {
      terms["--" + name] = to_lower(setting.value);
    }
  }
  for (auto& [name, value] : terms) value = abridge(value);
  return terms;
}

std::optional<std::string> find_disagreement(const Terms& own, const Terms& job,
                                             const std::string& founder) {
  const auto value = [](const Terms& terms, const std::string& name) {
    return terms.contains(name) ? terms.at(name) : "not set";
  };
  std::set<std::string> names;
  for (const Terms* terms : {&own, &job}) {
    for (const auto& entry : *terms) names.insert(entry.first);
  }
  // Another version explains every other difference.
  if (value(own, version_term) != value(job, version_term)) names = {version_term};

  std::vector<std::string> differences;
  for (const std::string& name : names) {
    if (value(own, name) == value(job, name) || differences.size() == most_differences) continue;
    differences.push_back(fmt::format("its {} is {} where {} has {}", name, value(own, name),
                                      differences.empty() ? founder : "that", value(job, name)));
  }
  if (differences.empty()) return std::nullopt;
  return fmt::format("{}; make them the same on every node", fmt::join(differences, ", and "));
}

}  // namespace xlaunch
