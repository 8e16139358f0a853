#pragma once

#include <memory>

#include "launcher/options/options.h"
#include "launcher/rendezvous/store.h"

namespace xlaunch {

// A session with etcd 3.4 or later, through its JSON gateway. The session is a lease, and moves on
// to the next endpoint when one fails. Values are sealed with the job token, and those of another
// are not seen. A node that finds another token's job there leaves its `name` for that job to show.
std::unique_ptr<Store> open_etcd_store(Loop& loop, const RendezvousOptions& options,
                                       const std::string& name, Store::Listener& listener);

}  // namespace xlaunch
