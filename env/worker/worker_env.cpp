#include "env/worker/worker_env.h"

#include <charconv>
#include <limits>
#include <optional>

#include "env/base/error.h"
#include "env/base/text.h"

namespace xlaunch {
namespace {

constexpr int largest_int = std::numeric_limits<int>::max();

std::string required(const char* name) {
  auto value = get_variable(name);
  if (!value) refuse("{} is not set; start this program with xlaunch or torchrun", name);
  return *value;
}

// The variable's number, or `absent` where there is one and the variable is not set.
int number(const char* name, int lowest, int highest, std::optional<int> absent = std::nullopt) {
  if (absent && !get_variable(name)) return *absent;
  const std::string text(trim(required(name)));
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc() && end == text.data() + text.size() && value >= lowest &&
      value <= highest) {
    return value;
  }
  refuse("{}={} is not a whole number from {}{}; let the launcher set the workers' variables", name,
         text, lowest, highest == largest_int ? " up" : fmt::format(" to {}", highest));
}

}  // namespace

WorkerEnv WorkerEnv::from_environment() {
  WorkerEnv env;
  env.world_size = number("WORLD_SIZE", 1, largest_int);
  env.rank = number("RANK", 0, env.world_size - 1);
  env.local_world_size = number("LOCAL_WORLD_SIZE", 1, env.world_size);
  env.local_rank = number("LOCAL_RANK", 0, std::min(env.local_world_size - 1, env.rank));

  // Every other node holds at least one of the ranks that this one lacks.
  const int remote_ranks = env.world_size - env.local_world_size;
  const std::optional<int> one_node = remote_ranks == 0 ? std::optional(1) : std::nullopt;
  env.node_count = number("GROUP_WORLD_SIZE", one_node.value_or(2), remote_ranks + 1, one_node);
  env.node_rank =
      number("GROUP_RANK", 0, env.node_count - 1, one_node ? std::optional(0) : std::nullopt);

  env.master_addr = required("MASTER_ADDR");
  env.master_port = number("MASTER_PORT", 1, 65535);
  env.use_agent_store = get_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  env.run_id = get_variable("TORCHELASTIC_RUN_ID").value_or("none");
  env.attempt = number("TORCHELASTIC_RESTART_COUNT", 0, largest_int, 0);
  return env;
}

std::map<std::string, std::string> WorkerEnv::variables() const {
  return {
      {"RANK", std::to_string(rank)},
      {"WORLD_SIZE", std::to_string(world_size)},
      {"LOCAL_RANK", std::to_string(local_rank)},
      {"LOCAL_WORLD_SIZE", std::to_string(local_world_size)},
      {"GROUP_RANK", std::to_string(node_rank)},
      {"GROUP_WORLD_SIZE", std::to_string(node_count)},
      {"MASTER_ADDR", master_addr},
      {"MASTER_PORT", std::to_string(master_port)},
      {"TORCHELASTIC_USE_AGENT_STORE", use_agent_store ? "True" : "False"},
      {"TORCHELASTIC_RUN_ID", run_id},
      {"TORCHELASTIC_RESTART_COUNT", std::to_string(attempt)},
  };
}

}  // namespace xlaunch
