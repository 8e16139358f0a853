#include "launcher/probe/spares.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <exception>
#include <limits>
#include <utility>

#include "env/base/progress.h"
#include "env/base/text.h"
#include "env/base/visible.h"
#include "env/base/words.h"
#include "env/machine/machine.h"
#include "launcher/probe/probe_files.h"

namespace xlaunch {
namespace {

// A spare learns these only when it becomes a worker. Any other must stay as it is, since native
// code may have read it.
constexpr const char* withheld_variables[] = {"MASTER_ADDR", "MASTER_PORT",
                                              "TORCHELASTIC_RESTART_COUNT",
                                              "TORCHELASTIC_ERROR_FILE", terminal_columns_variable};
// A worker that does not train has settled when it has begun no import for so long.
constexpr Seconds settling_time{5};
constexpr int64_t usual_spare_bytes = int64_t{512} << 20;
constexpr int64_t least_free_bytes = int64_t{1} << 30;

// Blanks them in `variables`, and returns their values.
Variables withhold(Variables& variables) {
  Variables values;
  for (const char* name : withheld_variables) {
    const auto found = variables.find(name);
    if (found != variables.end()) values[name] = std::exchange(found->second, "");
  }
  return values;
}

// Without the libraries' code, which a spare shares with its worker.
int64_t own_memory_bytes(pid_t pid) {
  return read_counter(fmt::format("/proc/{}/status", pid), "RssAnon:").value_or(0) * 1024;
}

}  // namespace

Spares::Spares(Loop& loop, const LaunchOptions& options, bool runs_python, Announce announce)
    : SparePool(options.local_workers),
      loop_(loop),
      announce_(std::move(announce)),
      is_wanted_(runs_python && options.health.warm_restarts && options.max_restarts > 0),
      is_quiet_(options.logs.quiet) {
  for (int rank = 0; rank < options.local_workers; ++rank) slots_.push_back({spare_of(rank)});
}

pid_t Spares::start(int local_rank, SpawnRequest request) {
  if (!is_wanted_) return spawn(request);
  Slot& slot = slots_.at(local_rank);
  const bool has_probe = request.environment.contains("XLAUNCH_PROBE");
  if (has_probe) request.environment["XLAUNCH_JOURNAL"] = "1";
  SpawnRequest blanked = request;
  const Variables withheld = withhold(blanked.environment);

  std::optional<pid_t> promoted;
  if (slot.stage >= Stage::importing) {
    const std::string reason = objection(slot, blanked);
    if (reason.empty()) promoted = slot.spare->promote(request, withheld);
    if (!promoted) {
      announce_once("a worker starts cold: " + (reason.empty() ? "its spare has died" : reason));
    }
  } else if (slot.stage == Stage::due && slot.journal_bytes > 0) {
    announce_once("a worker starts cold: the attempt ended before its spare was started");
  }
  if (!promoted) slot.spare.reset();
  slot.request = std::move(blanked);
  slot.stage = may_restart_ && has_probe ? Stage::due : Stage::none;
  slot.journal_bytes = 0;
  slot.journal_age = {};
  slot.limit.reset();
  slot.worker = promoted ? *promoted : spawn(request);
  return slot.worker;
}

std::string Spares::objection(const Slot& slot, const SpawnRequest& request) {
  if (slot.spare->pid() == 0) return "its spare has died";
  if (slot.stage != Stage::ready) return "its spare has not finished importing";
  const auto [then, now] = std::ranges::mismatch(slot.request.environment, request.environment);
  const bool has_then = then != slot.request.environment.end();
  if (now != request.environment.end() && (!has_then || now->first <= then->first)) {
    return now->first + " has changed";
  }
  return has_then ? then->first + " has changed" : "";
}

void Spares::tend(Seconds elapsed) {
  std::vector<Slot*> due;
  for (Slot& slot : slots_) {
    if (slot.stage == Stage::due && has_settled(slot, elapsed)) due.push_back(&slot);
  }
  if (due.empty() && pids().empty()) return;
  const auto missing = std::ranges::count(slots_, Stage::due, &Slot::stage);
  if (!check_memory(due.empty() ? 0 : static_cast<int>(missing))) return;
  for (Slot* slot : due) start_spare(*slot);
}

bool Spares::has_settled(Slot& slot, Seconds elapsed) {
  const fs::path folder = slot.request.environment.at("XLAUNCH_PROBE");
  std::error_code missing;
  const uintmax_t bytes = fs::file_size(folder / "journal", missing);
  const auto state = read_probe_state(folder / worker_state_file);
  // Only this shows that the command reaches our sitecustomize, which holds a spare back from
  // running the program.
  if (missing || !state || state->pid != slot.worker || !state->is_live()) return false;
  // So `journal_bytes` stays 0 for a program that would never get a spare.
  const bool has_grown = std::exchange(slot.journal_bytes, bytes) != bytes;
  slot.journal_age = has_grown ? Seconds(0) : slot.journal_age + elapsed;
  return state->step > 0 || slot.journal_age >= settling_time;
}

bool Spares::check_memory(int more) {
  // Workers grow, as when they gather a checkpoint.
  int64_t workers_bytes = 0;
  for (const Slot& slot : slots_) workers_bytes += own_memory_bytes(slot.worker);
  const int64_t needed = std::max(least_free_bytes, workers_bytes / 2) +
                         more * spare_bytes_.value_or(usual_spare_bytes);
  const int64_t available = available_memory_bytes();
  if (available >= needed) return true;

  if (!std::exchange(has_announced_shortage_, true)) {
    announce_(fmt::format(
        "{} spare interpreters, so a restart will be cold: {} of memory is free, and they need {}",
        pids().empty() ? "doing without" : "giving up the",
        format_bytes(static_cast<double>(available)), format_bytes(static_cast<double>(needed))));
  }
  for (Slot& slot : slots_) {
    slot.spare.reset();
    slot.stage = Stage::none;
  }
  return false;
}

void Spares::start_spare(Slot& slot) {
  slot.stage = Stage::importing;
  SpawnRequest request = slot.request;
  std::string orders = std::to_string(slot.limit.value_or(std::numeric_limits<int>::max()));
  for (const char* name : withheld_variables) {
    if (request.environment.contains(name)) orders += fmt::format(" {}", name);
  }
  request.environment["XLAUNCH_SPARE"] = orders;
  try {
    slot.spare.emplace(loop_, std::move(request),
                       [this, &slot](std::string_view message) { hear(slot, message); });
  } catch (const std::exception& error) {
    slot.stage = Stage::none;
    announce_once(fmt::format("a restart will be cold: {}", error.what()));
  }
}

void Spares::hear(Slot& slot, std::string_view message) {
  const auto take_word = [&message] {
    const std::string_view word = message.substr(0, message.find(' '));
    message.remove_prefix(std::min(word.size() + 1, message.size()));
    return word;
  };
  const std::string_view verb = take_word();
  if (verb == "ready") {
    slot.stage = Stage::ready;
    announce_cost();
  } else if (verb == "cold") {
    announce_once(fmt::format("a worker starts cold: {}", message));
  } else if (verb == "ends" || verb == "spoilt") {
    if (verb == "spoilt") {
      const std::string_view number = take_word();
      int entry = 0;
      std::from_chars(number.data(), number.data() + number.size(), entry);
      slot.spare.reset();
      slot.stage = entry > 0 && entry < slot.limit.value_or(entry + 1) ? Stage::due : Stage::none;
      slot.limit = entry;
    }
    announce_once(fmt::format("a restart will have to import {}", message));
  }
}

void Spares::announce_cost() {
  if (spare_bytes_ || std::ranges::count(slots_, Stage::ready, &Slot::stage) < std::ssize(slots_)) {
    return;
  }
  int64_t bytes = 0;
  for (const pid_t pid : pids()) bytes += own_memory_bytes(pid);
  spare_bytes_ = bytes / std::ssize(slots_);
  if (is_quiet_) return;
  announce_(
      fmt::format("keeping {} for a warm restart, in {} of memory; --warm_restarts false "
                  "does without",
                  count_text(std::ssize(slots_), "spare interpreter"),
                  format_bytes(static_cast<double>(bytes))));
}

void Spares::announce_once(const std::string& text) {
  if (announced_.insert(text).second) announce_(visible(text));
}

}  // namespace xlaunch
