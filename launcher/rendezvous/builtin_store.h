#pragma once

#include <memory>
#include <string>

#include "launcher/options/options.h"
#include "launcher/rendezvous/key_table.h"
#include "launcher/rendezvous/store.h"

namespace xlaunch {

// A session with the table in this process.
std::unique_ptr<Store> open_local_store(Loop& loop, KeyTable& table, Store::Listener& listener);

// A session with another launcher's StoreServer, which may show `name` in its log.
std::unique_ptr<Store> open_remote_store(Loop& loop, const RendezvousOptions& options,
                                         const std::string& name, Store::Listener& listener);

}  // namespace xlaunch
