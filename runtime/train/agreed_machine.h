#pragma once

#include <optional>

#include "env/worker/vault.h"
#include "runtime/agent/core.h"
#include "runtime/gpu/gpu.h"
#include "runtime/resolve/situation.h"

namespace xlaunch {

// Collective. The least that any rank has, so that all ranks resolve the job alike.
Machine agree_on_machine(Agent::Core& agent, const std::optional<gpu::Card>& card,
                         const Vault* vault = nullptr);

}  // namespace xlaunch
