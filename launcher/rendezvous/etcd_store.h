#pragma once

#include <memory>

#include "launcher/config/options.h"
#include "launcher/rendezvous/store.h"

namespace xlaunch {

// A session with etcd 3.4 or later, through its JSON gateway. The session is a lease, and moves on
// to the next endpoint when one fails. Values carry a signature, and those without the job token's
// are not seen.
std::unique_ptr<Store> open_etcd_store(Loop& loop, const RendezvousOptions& options,
                                       Store::Listener& listener);

}  // namespace xlaunch
