#include "xlaunch/agent.h"

#include <cstdio>
#include <cstdlib>

#include "env/base/error.h"
#include "env/machine/gpus.h"
#include "runtime/agent/core.h"

namespace xlaunch {

void exit_worker(std::string_view message, int status, bool caused_by_peer) {
  if (!report_failure(message, caused_by_peer)) print_notice(message);
  std::fflush(nullptr);
  std::_Exit(status);
}

namespace {

// A restart would only find the GPU as full again, so that is a refusal.
[[noreturn]] void exit_after(std::string_view error) {
  if (!says_gpu_is_full(error)) exit_worker(error, 1);
  exit_worker(fmt::format("a GPU ran out of memory; `xlaunch env` shows what else uses it ({})",
                          error.substr(0, error.find('\n'))),
              refusal_status);
}

}  // namespace

Agent::Agent(const AgentOptions& options) : core_(std::make_unique<Core>(options)) {}

Agent::~Agent() = default;

int Agent::rank() const {
  return core_->env().rank;
}

int Agent::world_size() const {
  return core_->env().world_size;
}

int Agent::local_rank() const {
  return core_->env().local_rank;
}

c10::Device Agent::device() const {
  return core_->device();
}

void Agent::barrier() {
  core_->control().barrier();
}

void Agent::all_reduce(const at::Tensor& tensor) {
  core_->world().all_reduce(tensor.detach()).wait();
}

Requests Agent::poll_requests() {
  return core_->poll_requests();
}

int run_worker(const std::function<int(Agent&)>& body, const AgentOptions& options) {
  std::optional<Agent> agent;
  try {
    agent.emplace(options);
    const int status = body(*agent);
    if (agent->core().deferred_failure) std::rethrow_exception(agent->core().deferred_failure);
    // Nobody closes a connection, or the store, that a peer still needs.
    agent->barrier();
    return status;
  } catch (const Refusal& refusal) {
    exit_worker(refusal.what(), refusal_status);
  } catch (const PeerError& error) {
    exit_worker(error.what(), 1, /*caused_by_peer=*/true);
  } catch (const c10::Error& error) {
    exit_after(error.what_without_backtrace());
  } catch (const std::exception& error) {
    exit_after(error.what());
  }
}

}  // namespace xlaunch
