#pragma once

#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <functional>

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace xlaunch {

// Makes the c10d back end of one group. It must implement allreduce, _allgather_base and
// _reduce_scatter_base, the last two in place as NCCL does. `store` is this group's alone.
using BackendFactory = std::function<c10::intrusive_ptr<c10d::Backend>(
    const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
    std::chrono::milliseconds timeout)>;

}  // namespace xlaunch
