#pragma once

#include "launcher/options/options.h"

namespace xlaunch {

inline constexpr int node_limit = 16384;

RendezvousOptions resolve_rendezvous_options(const Settings& settings);

// MIN and MAX.
std::pair<int, int> node_range(const Setting& nnodes);

// 128 random bits, written as a UUID.
std::string random_id();

}  // namespace xlaunch
