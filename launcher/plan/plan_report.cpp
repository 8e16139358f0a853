#include "launcher/plan/plan_report.h"

#include <nlohmann/json.hpp>
#include <set>

#include "env/base/error.h"
#include "env/base/json.h"
#include "env/base/text.h"
#include "launcher/plan/advice.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/resolve/sampling_plan.h"
#include "runtime/resolve/snapshot_plan.h"

namespace xlaunch {
namespace {

constexpr int plan_version = 1;

// What a node's own memory must hold.
int64_t host_bytes(const Plan& plan, const Candidate& candidate) {
  const Situation& situation = plan.situation;
  const bool on_gpu = situation.machine.hardware.processor == Processor::gpu;
  return situation.machine.ranks_per_node *
         (on_gpu ? candidate.memory.host : candidate.memory.total());
}

std::optional<int64_t> available_host_bytes(const Plan& plan) {
  const std::optional<int64_t>& share = plan.situation.machine.hardware.host_bytes;
  return share ? std::optional(*share * plan.situation.machine.ranks_per_node) : std::nullopt;
}

// What they take of each node's memory or local disk.
int64_t node_bytes(const Plan& plan, const SnapshotPlan& snapshots) {
  if (snapshots.place > SnapshotPlace::disk) return 0;
  return snapshots.held_bytes * plan.situation.machine.ranks_per_node;
}

std::string row(std::string_view label, std::string_view text) {
  return fmt::format("  {:<13} {}\n", label, text);
}

// The chosen layout before any spare memory is spent on speed.
Candidate leanest(const Plan& plan) {
  Layout layout = plan.chosen.layout;
  layout.policy.remake = plan.situation.job.layout.remake.value_or(true);
  layout.policy.recomputed_layers = plan.situation.job.layout.recomputed_layers;
  return evaluate(plan, layout, plan.least_tokens);
}

// Each strategy with and without checkpointing, then offload and tensor parallelism.
std::vector<Candidate> other_layouts(const Plan& plan) {
  const Situation& situation = plan.situation;
  std::vector<Candidate> candidates;
  std::set<std::string> seen;
  const auto add = [&](const LayoutSpec& spec) {
    const auto layout = try_layout(situation.model, spec, plan.chosen.layout.policy.compute,
                                   situation.machine.world_size);
    if (!layout) return;
    // Without shards or offload, the strategies are one.
    const bool is_plain = layout->mesh.shard == 1 && !spec.offload_optimizer;
    if ((is_plain && spec.strategy != Strategy::ddp) || !seen.insert(describe(*layout)).second) {
      return;
    }
    candidates.push_back(evaluate(plan, *layout));
  };
  seen.insert(describe(plan.chosen.layout));

  LayoutSpec spec = situation.job.layout;
  spec.offload_optimizer = spec.offload_param = spec.offload_activations = false;
  spec.recomputed_layers = all_layers;
  for (const bool recompute : {false, true}) {
    for (const Strategy strategy : all_strategies) {
      spec.strategy = strategy;
      spec.recompute = recompute;
      add(spec);
    }
  }
  if (situation.machine.hardware.processor == Processor::gpu) {
    LayoutSpec offloaded = spec;
    offloaded.offload_optimizer = true;
    add(offloaded);
    offloaded.offload_param = true;
    add(offloaded);
  }
  for (const int64_t ranks : divisors(plan.chosen.layout.mesh.data_ranks())) {
    if (ranks > situation.machine.ranks_per_node / spec.tensor) break;
    LayoutSpec spread = spec;
    spread.strategy = plan.chosen.layout.strategy;
    spread.recompute = plan.chosen.layout.policy.recompute;
    spread.expert = ranks;
    if (ranks != spec.expert) add(spread);
  }
  for (spec.tensor *= 2; spec.tensor <= situation.machine.ranks_per_node; spec.tensor *= 2) {
    spec.strategy = spec.tensor == situation.machine.world_size ? Strategy::ddp : Strategy::zero3;
    add(spec);
  }
  return candidates;
}

std::string job_rows(const Plan& plan) {
  const JobSpec& job = plan.situation.job;
  const ModelConfig& model = plan.situation.model;
  const Machine& machine = plan.situation.machine;
  const DataSize data = plan.situation.size_of_data();
  const Candidate& chosen = plan.chosen;
  const MeshShape& mesh = chosen.layout.mesh;
  std::string text = "Job\n";
  text +=
      row("model", fmt::format("{} ({}, {} parameters)", job.model.name_or_path, model.model_type,
                               fmt::group_digits(decoder_shape(model).parameter_count())));
  if (job.adapter.is_used) {
    text += row("adapter", fmt::format("{} ({} parameters trained)", describe(model, job.adapter),
                                       fmt::group_digits(plan.shape.parameter_count())));
  }
  text +=
      row("data", plan.situation.inputs
                      ? fmt::format("{} examples, {} tokens, the longest {}",
                                    fmt::group_digits(data.examples),
                                    fmt::group_digits(data.tokens), data.longest)
                      : fmt::format("not read; examples of {} tokens are assumed", data.longest));
  text += row("ranks", fmt::format("{} on {}, {} node(s) of {}", mesh.world_size(),
                                   machine.hardware.name, machine.nodes(), machine.ranks_per_node));
  text += row("mesh", fmt::format("{} replicate x {} shard x {} tensor", mesh.replicate, mesh.shard,
                                  mesh.tensor));
  text += row("strategy", describe(chosen.layout));
  text += row("precision", name_of(chosen.layout.policy.compute));
  const int64_t unmerged = leanest(plan).micro_batches;
  text +=
      row("global batch",
          fmt::format(
              "{} examples; each {} runs {} micro-batch(es) of up to {} tokens{}",
              plan.state.global_batch, mesh.context > 1 ? "team" : "rank", chosen.micro_batches,
              chosen.micro_batch_tokens,
              unmerged > chosen.micro_batches ? fmt::format(", merged from {}", unmerged) : ""));
  if (const auto& saved = plan.situation.saved.checkpoint) {
    text += row("resumes", fmt::format("{}, after step {}", saved->folder.string(), saved->step));
  }
  text += row("steps", plan.steps ? fmt::format("{}", fmt::group_digits(*plan.steps))
                                  : fmt::format("{} epoch(s); --data_path would give their number",
                                                job.batch.epochs));
  return text + row("sent per step", format_bytes(chosen.sent_bytes) + " by each rank");
}

std::string setting_rows(const JobSettings& settings) {
  std::string text = "\nSettings (the others have their defaults)\n";
  for (const auto& [name, given] : settings.given()) {
    text += fmt::format("  {:<28} {:<14} {}\n", name, given.value, given.source);
  }
  return text;
}

std::string memory_rows(const Plan& plan) {
  std::string text = "\nMemory of the fullest rank\n";
  const auto add = [&](std::string_view label, int64_t count, std::string_view note = "") {
    text += row(label, fmt::format("{:>10}{}", format_bytes(count), note));
  };
  for (const auto& [name, count] : plan.chosen.memory.parts()) add(name, count);
  add("total", plan.chosen.memory.total(),
      " of " + format_bytes(plan.situation.machine.hardware.memory_bytes));
  if (const int64_t least = leanest(plan).memory.total(); least < plan.chosen.memory.total()) {
    add("at least", least, "; the rest is spare, and spent on speed");
  }
  if (const SamplingPlan sampling = chosen_sampling(plan); sampling.samples > 0) {
    add("sampling", sampling.cache_bytes,
        fmt::format(" of cache for {} sample(s) at once{}, in the activations' memory first",
                    sampling.samples, sampling.keeps_weights ? " and whole weights" : ""));
  }
  const auto available = available_host_bytes(plan);
  add("host", host_bytes(plan, plan.chosen),
      (available ? " of " + format_bytes(*available) : "") + " on each node");
  if (const int64_t disk = plan.chosen.memory.disk; disk > 0) {
    add("disk", disk * plan.situation.machine.ranks_per_node, " of activations on each node");
  }
  const SnapshotPlan snapshots = plan_snapshots(plan);
  if (snapshots.place == SnapshotPlace::memory) {
    add("snapshots", node_bytes(plan, snapshots), " more on each node");
  } else if (snapshots.place == SnapshotPlace::disk) {
    add("snapshots", node_bytes(plan, snapshots), " of each node's local disk");
  }
  if (!snapshots.reason.empty()) text += row("", snapshots.remark());
  return text;
}

std::string layout_rows(const Plan& plan) {
  constexpr std::string_view columns = "  {:>10} {:>10} {:>13}  {:<4}  {}\n";
  std::string text = "\nOther layouts\n";
  text += fmt::format(columns, "memory", "host", "sent per step", "fits", "layout");
  for (const Candidate& other : other_layouts(plan)) {
    text += fmt::format(columns, format_bytes(other.memory.total()),
                        format_bytes(host_bytes(plan, other)), format_bytes(other.sent_bytes),
                        other.fits ? "yes" : "no", describe(other.layout));
  }
  return text;
}

std::string advice_rows(const std::vector<Advice>& ways) {
  std::string text = ways.empty() ? "" : "\nIt would fit\n";
  for (const Advice& way : ways) {
    text += fmt::format("  {:>10}  {}: {}\n", format_bytes(way.memory_bytes), way.how, way.flags);
  }
  return text;
}

bool is_refused(const Plan& plan) {
  return plan.situation.are_inputs_refused || plan.objection;
}

std::string verdict(const Plan& plan, const std::vector<Advice>& ways) {
  if (is_refused(plan) && plan.chosen.fits) {
    return "The memory would do, but `train` would refuse this job, for the cause given first.";
  }
  const Hardware& hardware = plan.situation.machine.hardware;
  const int64_t spare = hardware.memory_bytes - plan.chosen.memory.total();
  const ShardPolicy& policy = plan.chosen.layout.policy;
  if (plan.chosen.fits && hardware.is_assumed && !hardware.host_bytes && policy.offloads()) {
    return fmt::format(
        "It fits, with {} to spare, if each node has {} of its own; --assume_host_memory checks "
        "that.",
        format_bytes(spare), format_bytes(host_bytes(plan, plan.chosen)));
  }
  if (plan.chosen.fits) return fmt::format("It fits, with {} to spare.", format_bytes(spare));
  return fmt::format(
      "It does not fit{}, by {}. {}", spare < 0 ? "" : " the host's memory",
      format_bytes(spare < 0 ? -spare
                             : plan.chosen.host_shortfall * plan.situation.machine.ranks_per_node),
      ways.empty() ? "No layout would, nor would QLoRA."
                   : fmt::format("It would {}: {}", ways.front().how, ways.front().flags));
}

Json candidate_json(const Plan& plan, const Candidate& candidate) {
  const auto& [strategy, mesh, policy] = candidate.layout;
  return {{"fits", candidate.fits},
          {"memory_bytes", candidate.memory.total()},
          {"host_memory_bytes", host_bytes(plan, candidate)},
          {"sent_bytes_per_step", candidate.sent_bytes},
          {"strategy", name_of(strategy)},
          {"dp_replicate_size", mesh.replicate},
          {"dp_shard_size", mesh.shard},
          {"tp_size", mesh.tensor},
          {"ep_size", mesh.expert},
          {"cp_size", mesh.context},
          {"gradient_checkpointing", policy.recompute},
          {"recomputed_layers", policy.recomputed_of(std::ssize(plan.situation.model.blocks))},
          {"remake_activations", policy.remake},
          {"offload_activations", policy.offload_activations},
          {"offload_optimizer", policy.offload_optimizer ? "cpu" : "none"},
          {"offload_param", policy.offload_param ? "cpu" : "none"}};
}

}  // namespace

std::string plan_as_text(const Plan& plan, const JobRequest& request) {
  const std::vector<Advice> ways = advise(plan, request);
  return fmt::format("{}{}{}{}{}\n{}\n", job_rows(plan), setting_rows(plan.situation.job.settings),
                     memory_rows(plan), layout_rows(plan), advice_rows(ways), verdict(plan, ways));
}

std::string plan_as_json(const Plan& plan, const JobRequest& request) {
  const Situation& situation = plan.situation;
  const JobSettings& settings = situation.job.settings;
  const std::vector<Advice> ways = advise(plan, request);
  Json json{{"format_version", plan_version}};
  json.update(candidate_json(plan, plan.chosen));
  for (const auto& [name, count] : plan.chosen.memory.parts()) json["parts"][name] = count;
  if (const SamplingPlan sampling = chosen_sampling(plan); sampling.samples > 0) {
    json["sampling"] = {{"cache_bytes", sampling.cache_bytes},
                        {"samples", sampling.samples},
                        {"batch_tokens", sampling.batch_tokens},
                        {"keeps_weights", sampling.keeps_weights}};
  }
  const SnapshotPlan snapshots = plan_snapshots(plan);
  json["snapshots"] = {{"place", name_of(snapshots.place)},
                       {"node_bytes", node_bytes(plan, snapshots)}};
  json.update(Json{{"available_bytes", situation.machine.hardware.memory_bytes},
                   {"available_host_bytes", or_null(available_host_bytes(plan))},
                   {"device", situation.machine.hardware.name},
                   {"nodes", situation.machine.nodes()},
                   {"world_size", situation.machine.world_size},
                   {"parameters", decoder_shape(situation.model).parameter_count()},
                   {"trained_parameters", plan.shape.parameter_count()},
                   {"precision", name_of(plan.chosen.layout.policy.compute)},
                   {"global_batch_size", plan.state.global_batch},
                   {"micro_batch_tokens", plan.chosen.micro_batch_tokens},
                   {"micro_batches", plan.chosen.micro_batches},
                   {"unmerged_micro_batches", leanest(plan).micro_batches},
                   {"least_memory_bytes", leanest(plan).memory.total()},
                   {"total_steps", or_null(plan.steps)},
                   {"resumed_from_step", situation.saved.step()},
                   {"inputs_refused", is_refused(plan)},
                   {"nearest_fit", ways.empty() ? Json() : Json(ways.front().flags)},
                   {"advice", Json::array()},
                   {"warnings", plan.warnings()},
                   {"other_layouts", Json::array()},
                   {"without_effect", Json::array()}});
  for (const Advice& advice : ways) {
    json["advice"].push_back({{"how", advice.how},
                              {"flags", advice.flags},
                              {"changes_result", advice.changes_result},
                              {"nodes", advice.nodes},
                              {"memory_bytes", advice.memory_bytes}});
  }
  for (const Candidate& other : other_layouts(plan)) {
    json["other_layouts"].push_back(candidate_json(plan, other));
  }
  for (const auto& [name, source, reason] : settings.idle()) {
    json["without_effect"].push_back({{"name", name}, {"source", source}, {"reason", reason}});
  }
  const Json values = settings.to_json();
  for (const auto& [name, value] : values.items()) {
    const Setting* given = settings.find(name);
    json["settings"][name] = {{"value", value},
                              {"source", given != nullptr ? given->source : "default"}};
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace xlaunch
