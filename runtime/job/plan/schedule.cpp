#include "runtime/job/plan/schedule.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "env/base/error.h"
#include "runtime/job/settings/setting.h"

namespace xlaunch {

namespace {

int64_t count_warmup_steps(const ScheduleSpec& spec, int64_t total_steps) {
  if (spec.warmup_steps >= 1) return static_cast<int64_t>(spec.warmup_steps);
  const double ratio = spec.warmup_steps > 0 ? spec.warmup_steps : spec.warmup_ratio;
  const auto steps = static_cast<int64_t>(std::ceil(ratio * static_cast<double>(total_steps)));
  return std::min(steps, spec.max_warmup_steps.value_or(steps));
}

// A schedule's inputs. It notes which arguments were asked for, so that the rest can be refused.
class CurveInputs {
 public:
  CurveInputs(const ScheduleSpec& spec, int64_t total_steps)
      : peak(spec.learning_rate),
        warmup(static_cast<double>(count_warmup_steps(spec, total_steps))),
        total(static_cast<double>(total_steps)),
        spec_(spec) {}

  std::optional<double> number(const char* name) {
    const std::string* text = find(name);
    if (text == nullptr) return std::nullopt;
    const auto value = parse_real(*text);
    if (!value || *value < 0) {
      refuse("lr_scheduler_kwargs: {}={:?}; use a number of at least 0", name, *text);
    }
    return value;
  }

  // The first option is the default.
  std::string_view word(const char* name, const std::vector<std::string_view>& options) {
    const std::string* text = find(name);
    if (text == nullptr) return options.front();
    const auto found = std::ranges::find(options, *text);
    if (found == options.end()) {
      refuse("lr_scheduler_kwargs: {}={:?}; use one of {}", name, *text, fmt::join(options, ", "));
    }
    return *found;
  }

  [[noreturn]] void lack(const char* what) const {
    refuse("the {} schedule needs {}; give it in --lr_scheduler_kwargs", spec_.type, what);
  }

  void refuse_unused() const {
    for (const auto& [name, text] : spec_.arguments) {
      if (std::ranges::find(known_, name) != known_.end()) continue;
      refuse("lr_scheduler_kwargs: the {} schedule has no {:?}; it takes {}", spec_.type, name,
             known_.empty() ? "no arguments" : fmt::format("{}", fmt::join(known_, ", ")));
    }
  }

  double peak;
  double warmup;
  double total;

 private:
  const std::string* find(const char* name) {
    known_.emplace_back(name);
    const auto found = spec_.arguments.find(name);
    return found == spec_.arguments.end() ? nullptr : &found->second;
  }

  const ScheduleSpec& spec_;
  std::vector<std::string_view> known_;
};

// The share of the peak rate at a step, or at a fraction of the way through the decay.
using Curve = std::function<double(double)>;

double half_cosine(double x) {
  return (1 + std::cos(std::numbers::pi * x)) / 2;
}

double above_floor(double floor, double share) {
  return floor + (1 - floor) * share;
}

double share_of(double rate, double peak) {
  return peak > 0 ? rate / peak : 0;
}

Curve after_warmup(const CurveInputs& in, Curve decay) {
  return [warmup = in.warmup, span = std::max(1.0, in.total - in.warmup), decay = std::move(decay)](
             double step) { return step < warmup ? step / warmup : decay((step - warmup) / span); };
}

Curve constant(CurveInputs&) {
  return [](double) { return 1.0; };
}

Curve constant_with_warmup(CurveInputs& in) {
  return after_warmup(in, constant(in));
}

Curve linear(CurveInputs& in) {
  return after_warmup(in, [](double p) { return std::max(0.0, 1 - p); });
}

Curve cosine_decay(CurveInputs& in, double floor) {
  return [floor, cycles = in.number("num_cycles").value_or(0.5)](double p) {
    return above_floor(floor, half_cosine(2 * cycles * p));
  };
}

Curve cosine(CurveInputs& in) {
  return after_warmup(in, cosine_decay(in, 0));
}

Curve cosine_with_restarts(CurveInputs& in) {
  return after_warmup(in, [cycles = in.number("num_cycles").value_or(1)](double p) {
    return p >= 1 ? 0 : half_cosine(std::fmod(cycles * p, 1));
  });
}

double minimum_share(CurveInputs& in) {
  const auto rate = in.number("min_lr");
  const auto share = in.number("min_lr_rate");
  if (rate.has_value() == share.has_value()) in.lack("either min_lr or min_lr_rate");
  return share ? *share : share_of(*rate, in.peak);
}

Curve cosine_with_min_lr(CurveInputs& in) {
  return after_warmup(in, cosine_decay(in, minimum_share(in)));
}

Curve cosine_warmup_with_min_lr(CurveInputs& in) {
  const Curve curve = cosine_with_min_lr(in);
  return [curve, start = in.number("warmup_lr_rate"), warmup = in.warmup](double step) {
    if (step >= warmup) return curve(step + 1);
    return start ? above_floor(*start, step / std::max(1.0, warmup - 1)) : (step + 1) / warmup;
  };
}

Curve polynomial(CurveInputs& in) {
  const double floor = share_of(in.number("lr_end").value_or(1e-7), in.peak);
  if (floor >= 1) in.lack("an lr_end below the learning rate");
  return after_warmup(in, [floor, power = in.number("power").value_or(1)](double p) {
    return p > 1 ? floor : above_floor(floor, std::pow(1 - p, power));
  });
}

Curve inverse_sqrt(CurveInputs& in) {
  const double timescale = in.number("timescale").value_or(in.warmup > 0 ? in.warmup : 10000);
  if (timescale == 0) in.lack("a timescale above 0");
  return [timescale, warmup = in.warmup](double step) {
    return step < warmup ? step / warmup : std::sqrt(timescale / (step + timescale - warmup));
  };
}

// From 1 at p = 0 to 0 at p = 1.
double descend(std::string_view shape, double p, double cycles) {
  if (shape == "cosine") return half_cosine(2 * cycles * p);
  return shape == "linear" ? 1 - p : 1 - std::sqrt(p);
}

Curve warmup_stable_decay(CurveInputs& in) {
  const auto decay = in.number("num_decay_steps");
  if (!decay) in.lack("num_decay_steps");
  const double stable = in.number("num_stable_steps").value_or(in.total - in.warmup - *decay);
  const std::string_view up = in.word("warmup_type", {"linear", "cosine", "1-sqrt"});
  const std::string_view down = in.word("decay_type", {"cosine", "linear", "1-sqrt"});
  const double floor = in.number("min_lr_ratio").value_or(0);
  const double cycles = in.number("num_cycles").value_or(0.5);
  return [=, warmup = in.warmup, decay = *decay](double step) {
    if (step < warmup) return above_floor(floor, descend(up, 1 - step / warmup, 0.5));
    const double into_decay = step - warmup - stable;
    if (into_decay < 0) return 1.0;
    return into_decay < decay ? above_floor(floor, descend(down, into_decay / decay, cycles))
                              : floor;
  };
}

// DeepSpeed steps its schedule after the update, from -1, and warms up for at least two steps.
Curve deepspeed_warmup(CurveInputs& in, double floor, Curve later) {
  const bool logarithmic = in.word("warmup_type", {"log", "linear"}) == "log";
  return [=, warmup = std::max(2.0, in.warmup), later = std::move(later)](double step) {
    const double i = std::max(0.0, step - 1);
    if (i >= warmup) return later(i - warmup);
    return above_floor(floor, logarithmic ? std::log(i + 1) / std::log(warmup) : i / warmup);
  };
}

double deepspeed_floor(CurveInputs& in) {
  return share_of(in.number("warmup_min_lr").value_or(0), in.peak);
}

double deepspeed_span(CurveInputs& in) {
  return in.number("total_num_steps").value_or(in.total) - std::max(2.0, in.warmup);
}

Curve warmup_lr(CurveInputs& in) {
  return deepspeed_warmup(in, deepspeed_floor(in), constant(in));
}

Curve warmup_decay_lr(CurveInputs& in) {
  const double floor = deepspeed_floor(in);
  return deepspeed_warmup(in, floor, [floor, span = deepspeed_span(in)](double past) {
    return above_floor(floor, std::max(0.0, (span - past) / std::max(1.0, span)));
  });
}

Curve warmup_cosine_lr(CurveInputs& in) {
  const double start = in.number("warmup_min_ratio").value_or(0);
  const double floor = in.number("cos_min_ratio").value_or(1e-4);
  const Curve curve =
      deepspeed_warmup(in, start, [floor, span = std::max(1.0, deepspeed_span(in))](double past) {
        return above_floor(floor, half_cosine(std::min(1.0, (past + 1) / span)));
      });
  return [curve](double step) { return step == 0 ? 0 : curve(step); };
}

}  // namespace

Schedule make_schedule(const ScheduleSpec& spec, int64_t total_steps) {
  static const std::map<std::string_view, Curve (*)(CurveInputs&)> kinds{
      {"linear", linear},
      {"cosine", cosine},
      {"constant", constant},
      {"constant_with_warmup", constant_with_warmup},
      {"cosine_with_restarts", cosine_with_restarts},
      {"cosine_with_min_lr", cosine_with_min_lr},
      {"cosine_warmup_with_min_lr", cosine_warmup_with_min_lr},
      {"polynomial", polynomial},
      {"inverse_sqrt", inverse_sqrt},
      {"warmup_stable_decay", warmup_stable_decay},
      {"WarmupLR", warmup_lr},
      {"WarmupDecayLR", warmup_decay_lr},
      {"WarmupCosineLR", warmup_cosine_lr},
  };
  if (!kinds.contains(spec.type)) fail("no schedule is called {:?}", spec.type);
  CurveInputs inputs(spec, total_steps);
  Curve curve = kinds.at(spec.type)(inputs);
  inputs.refuse_unused();
  return [peak = spec.learning_rate, curve = std::move(curve)](int64_t applied) {
    return peak * curve(static_cast<double>(applied));
  };
}

void check_schedule(const ScheduleSpec& spec) {
  make_schedule(spec, 1);
}

}  // namespace xlaunch
