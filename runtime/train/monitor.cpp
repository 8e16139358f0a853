#include "runtime/train/monitor.h"

#include "runtime/engine/stream_clock.h"

namespace xlaunch {

Monitor::Monitor(Agent::Core& agent, const Setup& setup, Reporter& reporter)
    : reporter_(reporter),
      timeline_(agent.device().is_cuda() ? make_stream_clock(agent.device()) : nullptr),
      profiler_(setup.job.watch, setup.output, timeline_, agent.control(),
                [&reporter](std::string_view message) { reporter.say(message); }),
      tally_(agent) {}

void Monitor::after_update(const Tally::Step& step) {
  take(tally_.add(step, timeline_.take()));
  profiler_.after_update(step.step);
}

const Sample& Monitor::finish() {
  take(tally_.flush());
  profiler_.finish();
  return whole_;
}

void Monitor::take(const std::optional<Sample>& sample) {
  if (!sample) return;
  whole_.extend(*sample);
  reporter_.record(*sample);
}

}  // namespace xlaunch
