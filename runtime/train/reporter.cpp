#include "runtime/train/reporter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <functional>
#include <nlohmann/json.hpp>

#include "env/base/json.h"
#include "env/base/seconds.h"
#include "env/base/text.h"
#include "env/base/version.h"
#include "env/base/visible.h"
#include "env/base/words.h"
#include "env/machine/machine.h"
#include "runtime/folder/model_card.h"
#include "runtime/job/adapter/adapter_shape.h"
#include "runtime/job/adapter/trained_tokens.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/table/objective_settings.h"
#include "runtime/kernels/cudnn_attention.h"
#include "runtime/resolve/snapshot_plan.h"
#include "runtime/train/specimens.h"

namespace xlaunch {

namespace {

constexpr int summary_version = 1;

std::string abbreviated(int64_t count) {
  const auto value = static_cast<double>(count);
  if (value >= 1e9) return fmt::format("{:.1f}B", value / 1e9);
  return value >= 1e6 ? fmt::format("{:.1f}M", value / 1e6) : fmt::format("{:.1f}K", value / 1e3);
}

const char* name_of(Outcome::Status status) {
  return std::array{"finished", "stopped_early", "interrupted"}.at(static_cast<size_t>(status));
}

Json seconds_by_activity(const Times& times, size_t ranks = 1) {
  Json json = Json::object();
  for (const Activity activity : activities) {
    json[name_of(activity)] = times[activity] / static_cast<double>(std::max<size_t>(ranks, 1));
  }
  return json;
}

Json describe_ranks(const Sample& measured) {
  Json ranks = Json::array();
  for (const RankSample& rank : measured.ranks) {
    ranks.push_back(
        {{"tokens_per_second", rank.tokens / measured.seconds},
         {"utilization", or_null(rank.utilization)},
         {"peak_host_bytes", rank.peak_host_bytes},
         {"peak_device_bytes", rank.peak_device_bytes > 0 ? Json(rank.peak_device_bytes) : Json()},
         {"seconds", seconds_by_activity(rank.seconds)}});
  }
  return ranks;
}

Json describe_faults(const FaultAccount& account) {
  Json faults = Json::array();
  for (const Fault& fault : account.faults) {
    faults.push_back({{"time", fault.time},
                      {"attempt", fault.attempt},
                      {"cause", fault.cause},
                      {"lost_seconds", fault.lost_seconds},
                      {"idle_seconds", fault.idle_seconds},
                      {"resumed_from_step", or_null(fault.resumed_step)},
                      {"source", fault.source}});
  }
  return faults;
}

// Goes beside each held-out figure, which such examples make look better than it is.
std::string overlap_note(const Setup& setup) {
  if (!setup.held_out || setup.inputs.held_out_overlap == 0) return "";
  return fmt::format("; trained on too: {} of its {}",
                     fmt::group_digits(setup.inputs.held_out_overlap),
                     count_text(setup.held_out->size(), "example"));
}

// An example's first token is never learnt, since nothing predicts it.
bool learns_every_token(const Examples& examples, bool is_packed) {
  if (!is_packed) {
    return examples.counts().target_tokens == examples.total_tokens() - examples.size();
  }
  for (int64_t row = 0; row < examples.size(); ++row) {
    if (std::ranges::count(examples.labels(row).subspan(1), ignored_label) > 0) return false;
  }
  return true;
}

std::string describe_targets(const Examples& examples, const DataSpec& data) {
  if (learns_every_token(examples, data.packing)) return "all tokens";
  return fmt::format("{} ({:.3g}% of the tokens)",
                     data.completion_only_loss == false ? "all but masked tokens" : "answers only",
                     100.0 * static_cast<double>(examples.counts().target_tokens) /
                         static_cast<double>(examples.total_tokens()));
}

// "0.1250 -> 0.8750", from the first evaluation to the result's.
std::string change_of(const std::string& name, const Figures& first, const Figures& last) {
  if (!last.contains(name)) return "";
  return fmt::format("{}{:.4f}",
                     first.contains(name) ? fmt::format("{:.4f} -> ", first.at(name)) : "",
                     last.at(name));
}

// Perplexity only repeats the loss.
std::string headline_change(ObjectiveKind kind, const Figures& first, const Figures& last) {
  const std::string name(headline_of(kind));
  if (kind == ObjectiveKind::sft || !last.contains(name)) return "";
  return fmt::format("{} {}", name, change_of(name, first, last));
}

void print_row(std::FILE* stream, std::string_view label, std::string_view text) {
  // fmt::print would throw on a full disk.
  std::fputs(fmt::format("  {:<10} {}\n", label, visible(text)).c_str(), stream);
}

}  // namespace

Reporter::Reporter(const Setup& setup, Agent::Core& agent, int64_t step, int64_t total_steps)
    : setup_(setup), speaks_(agent.env().rank == 0), first_step_(step), total_steps_(total_steps) {
  std::vector<std::string> hosts = agent.control().exchange(host_name());
  if (!speaks_) return;
  const int64_t last_logged = setup.plan.state.is_step_open ? step - 1 : step;
  metrics_.emplace(setup.lock().owner(), last_logged);
  if (setup.job.objective.samples()) {
    completions_.emplace(setup.lock().owner(), last_logged, completions_file);
  }
  recorder_.emplace(setup, agent.env(), std::move(hosts), step, total_steps,
                    [this](std::string_view message) { say(message); });
  print_banner();
}

void Reporter::print_banner() const {
  const Layout& layout = setup_.plan.chosen.layout;
  const DType compute = layout.policy.compute;
  const auto row = std::bind_front(print_row, stderr);
  row("model", fmt::format("{} ({}, {} parameters)", setup_.inputs.model_name,
                           setup_.model.config.model_type,
                           abbreviated(decoder_shape(setup_.model.config).parameter_count())));
  if (setup_.job.adapter.is_used) {
    row("adapter", fmt::format("{} ({} trained)", describe(setup_.model.config, setup_.job.adapter),
                               abbreviated(setup_.shape.parameter_count())));
  }
  if (const auto& tokens = setup_.job.adapter.trained_tokens; !tokens.empty()) {
    row("tokens", "also trains the rows of " + describe_tokens(tokens, setup_.model.folder));
  }
  const std::string size =
      setup_.job.data.streams ? "streamed"
                              : fmt::format("{}, {}", count_text(setup_.examples.size(), "example"),
                                            count_text(setup_.examples.total_tokens(), "token"));
  row("data", fmt::format("{} ({}{})", setup_.inputs.data_name, size,
                          setup_.held_out ? fmt::format("; {} held out",
                                                        fmt::group_digits(setup_.held_out->size()))
                                          : ""));
  if (const ObjectiveSpec& objective = setup_.job.objective; objective.kind == ObjectiveKind::sft) {
    row("learns", describe_targets(setup_.examples, setup_.job.data));
  } else {
    row("objective", describe(objective));
  }
  if (const double weight = setup_.plan.balance_weight; weight > 0) {
    row("balance", fmt::format("the loss includes {} times the experts' balance loss", weight));
  }
  if (setup_.inputs.train_cut.examples > 0) row("cut", describe(setup_.inputs.train_cut));
  row("ranks", fmt::format("{} on {}, about {} each", layout.mesh.world_size(),
                           setup_.card ? setup_.card->name : "the CPU",
                           format_bytes(setup_.plan.chosen.memory.total())));
  row("strategy", describe(layout));
  row("batch",
      fmt::format("global batch of {}, {}", count_text(setup_.plan.state.global_batch, "example"),
                  count_text(total_steps_, "update")));
  row("precision", compute == DType::fp32
                       ? "fp32"
                       : fmt::format("{} with fp32 master weights", name_of(compute)));
  if (setup_.checkpoint) {
    row("resuming",
        fmt::format("after step {} from {}", first_step_,
                    setup_.checkpoint->is_snapshot() ? "a snapshot"
                                                     : setup_.checkpoint->folder().string()));
  }
}

void Reporter::say(std::string_view message) {
  if (!speaks_) return;
  if (bar_) bar_->clear();
  print_notice(message);
}

void Reporter::evaluated(int64_t step, double loss, const Figures& figures) {
  const auto headline = figures.find(std::string(headline_of(setup_.job.objective.kind)));
  say(fmt::format("held-out loss {} is {:.4f}{}{}",
                  step == 0 ? "before training" : fmt::format("at step {}", step), loss,
                  headline == figures.end()
                      ? ""
                      : fmt::format(" ({} {:.4g})", headline->first, headline->second),
                  overlap_note(setup_)));
}

void Reporter::start_clock() {
  if (speaks_) bar_.emplace("train", total_steps_, first_step_);
  since_start_ = since_line_ = {};
}

void Reporter::progress(int64_t step, double loss, int64_t tokens) {
  if (!speaks_) return;
  since_start_.tokens += static_cast<double>(tokens);
  since_line_.tokens += static_cast<double>(tokens);
  training_seconds_ = since_start_.seconds();
  // Off a terminal, even the shortest run shows about ten lines.
  const bool is_milestone =
      step == first_step_ + 1 || step * 10 / total_steps_ != (step - 1) * 10 / total_steps_;
  bar_->update(static_cast<double>(step),
               fmt::format("step {}/{}  loss {:.4f}  {:.0f} tokens/s", step, total_steps_, loss,
                           since_start_.rate()),
               is_milestone);
}

void Reporter::log(Metrics metrics) {
  if (!speaks_) return;
  metrics.tokens_per_second = std::exchange(since_line_, {}).rate();
  metrics_->append(metrics);
  recorder_->add(metrics);
}

void Reporter::show(int64_t step, const std::string& specimens) {
  if (!completions_) return;
  const Json all = Json::parse(specimens);
  std::string lines;
  for (const Json& specimen : all) {
    Json line{{"step", step}};
    line.update(specimen);
    lines += line.dump() + "\n";
  }
  completions_->append_lines(lines);
  const ObjectiveSpec& spec = setup_.job.objective;
  const int64_t count = spec.completions_to_print.value_or(usual_specimens);
  if (spec.logs_completions && count > 0 && !all.empty()) say(describe_specimens(all, count, step));
}

void Reporter::record(const std::optional<Sample>& sample) {
  if (!speaks_ || !sample) return;
  measured_.extend(*sample);
  recorder_->add(*sample);
}

void Reporter::sync_metrics() {
  if (speaks_) metrics_->sync();
  if (completions_) completions_->sync();
}

void Reporter::finish(const RunState& state, const Outcome& outcome) {
  if (!speaks_) return;
  bar_.reset();
  recorder_->finish(name_of(outcome.status));
  const FaultAccount faults =
      account_for_faults(read_stints(setup_.output), read_launcher_notes(setup_.output));
  write_summary(state, outcome, faults);
  if (outcome.status == Outcome::Status::interrupted) return;
  write_model_card(setup_.output, setup_.output);

  const auto row = std::bind_front(print_row, stdout);
  if (outcome.step > first_step_) {
    row("trained",
        fmt::format("{} in {}, {:.0f} tokens/s", count_text(outcome.step - first_step_, "update"),
                    format_duration(std::chrono::duration<double>(training_seconds_)),
                    since_start_.tokens / training_seconds_));
    row("time", describe(measured_.times()));
  }
  if (outcome.prefix_saving >= 0.01) {
    row("shared", fmt::format("{:.0f}% of the tokens were saved, since rows begin alike",
                              100 * outcome.prefix_saving));
  }
  if (state.first_loss && state.last_loss) {
    row("loss", fmt::format("{:.4f} -> {:.4f}", *state.first_loss, *state.last_loss));
  }
  if (outcome.eval_loss) {
    row("held out", fmt::format("{}{:.4f}{}",
                                state.evaluations.first_loss
                                    ? fmt::format("{:.4f} -> ", *state.evaluations.first_loss)
                                    : "",
                                *outcome.eval_loss, overlap_note(setup_)));
  }
  if (const std::string change = headline_change(
          setup_.job.objective.kind, state.evaluations.first_figures, outcome.eval_figures);
      outcome.eval_loss && !change.empty()) {
    row("", change);
  }
  for (const HeldOutPart& part : setup_.inputs.eval_parts) {
    const std::string change =
        change_of(part.figure(), state.evaluations.first_figures, outcome.eval_figures);
    if (!change.empty()) row("", fmt::format("{} {}", part.label, change));
  }
  if (outcome.skipped_updates > 0) {
    row("skipped",
        fmt::format("{} of {}", outcome.skipped_updates, count_text(outcome.step, "update")));
  }
  if (!faults.faults.empty()) {
    row("faults",
        fmt::format("{}, which cost {}; {:.1f}% of the time was useful", faults.faults.size(),
                    format_duration(Seconds(faults.lost_seconds + faults.idle_seconds)),
                    100 * faults.useful_share()));
  }
  row("memory", fmt::format("{} at the peak of the fullest rank, {} planned",
                            format_bytes(std::ranges::max(outcome.peak_bytes_by_rank)),
                            format_bytes(setup_.plan.chosen.memory.total())));
  for (const auto& [label, text] : outcome.answers) row(label, text);
  row("result", setup_.output.string());
  std::fflush(stdout);
}

void Reporter::write_summary(const RunState& state, const Outcome& outcome,
                             const FaultAccount& faults) const {
  const Layout& layout = setup_.plan.chosen.layout;
  const std::vector<int64_t> peaks(outcome.peak_bytes_by_rank.begin(),
                                   outcome.peak_bytes_by_rank.end());
  Json saves = Json::array();
  for (const SaveTimes& save : outcome.saves) {
    saves.push_back({{"step", save.step},
                     {"write_seconds", save.writing.count()},
                     {"stall_seconds", save.stalled.count()}});
  }
  const bool has_perplexity = outcome.eval_loss && setup_.job.objective.kind == ObjectiveKind::sft;
  const Json summary{
      {"format_version", summary_version},
      {"xlaunch_version", version()},
      {"status", name_of(outcome.status)},
      {"objective", name_of(setup_.job.objective.kind)},
      {"model", setup_.inputs.model_name},
      {"parameters", decoder_shape(setup_.model.config).parameter_count()},
      {"trained_parameters", setup_.shape.parameter_count()},
      {"data", setup_.inputs.data_name},
      {"examples", setup_.job.data.streams ? Json() : Json(setup_.examples.size())},
      {"truncated_examples", setup_.inputs.train_cut.examples},
      {"lost_tokens", setup_.inputs.train_cut.tokens},
      {"lost_target_tokens", setup_.inputs.train_cut.targets},
      {"cut_answers", setup_.inputs.train_cut.answers},
      {"device", setup_.card ? setup_.card->name : "cpu"},
      {"world_size", layout.mesh.world_size()},
      {"strategy", name_of(layout.strategy)},
      {"dp_replicate_size", layout.mesh.replicate},
      {"dp_shard_size", layout.mesh.shard},
      {"tp_size", layout.mesh.tensor},
      {"ep_size", layout.mesh.expert},
      {"cp_size", layout.mesh.context},
      {"precision", name_of(layout.policy.compute)},
      {"global_batch_size", state.global_batch},
      {"micro_batch_tokens", setup_.plan.chosen.micro_batch_tokens},
      {"recomputed_layers", layout.policy.recomputed_of(std::ssize(setup_.model.config.blocks))},
      {"remake_activations", layout.policy.remake},
      {"offload_activations", layout.policy.offload_activations},
      {"cudnn_attention", kernels::has_cudnn_won_a_race()},
      {"step", outcome.step},
      {"total_steps", total_steps_},
      {"resumed_from_step", first_step_},
      {"skipped_updates", outcome.skipped_updates},
      {"tokens", state.tokens},
      {"prefix_saving", outcome.prefix_saving},
      {"train_seconds", training_seconds_},
      {"tokens_per_second", since_start_.tokens / training_seconds_},
      {"seconds", seconds_by_activity(measured_.times(), measured_.ranks.size())},
      {"ranks", describe_ranks(measured_)},
      {"first_loss", or_null(state.first_loss)},
      {"last_loss", or_null(state.last_loss)},
      {"eval_loss_before", or_null(state.evaluations.first_loss)},
      {"eval_loss", or_null(outcome.eval_loss)},
      {"eval_perplexity", has_perplexity ? Json(std::exp(*outcome.eval_loss)) : Json()},
      {"first_evaluation", state.evaluations.first_figures},
      {"last_evaluation", state.evaluations.last_figures},
      {"held_out_examples", setup_.held_out ? setup_.held_out->size() : 0},
      {"held_out_overlap", setup_.inputs.held_out_overlap},
      {"best_step", state.evaluations.best_loss ? Json(state.evaluations.best_step) : Json()},
      {"planned_memory_bytes", setup_.plan.chosen.memory.total()},
      {"peak_memory_bytes", std::ranges::max(peaks)},
      {"peak_memory_bytes_by_rank", peaks},
      {"saves", saves},
      {"snapshots",
       {{"place", name_of(outcome.snapshots.place)},
        {"count", outcome.snapshots.count},
        {"bytes", outcome.snapshots.bytes},
        {"seconds", outcome.snapshots.seconds}}},
      {"faults", describe_faults(faults)},
      {"wall_seconds", faults.wall_seconds},
      {"useful_share", faults.useful_share()},
      {"settings", setup_.job.settings.to_json()},
  };
  try {
    write_file_atomically(setup_.output / summary_file, summary.dump(2) + "\n");
  } catch (const std::runtime_error& error) {
    notice("the weights are saved, but the run has no summary: {}", error.what());
  }
}

}  // namespace xlaunch
