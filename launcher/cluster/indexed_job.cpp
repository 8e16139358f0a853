// The variables of a Kubernetes Indexed Job.

#include <netdb.h>

#include "env/base/error.h"
#include "env/machine/machine.h"
#include "launcher/cluster/tasks.h"

namespace xlaunch {
namespace {

// The kubelet writes a pod's name within its service into the pod's /etc/hosts.
std::string full_host_name() {
  std::string name = host_name();
  const addrinfo hints{.ai_flags = AI_CANONNAME};
  addrinfo* found = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &found) != 0) return name;
  if (found->ai_canonname != nullptr) name = found->ai_canonname;
  ::freeaddrinfo(found);
  return name;
}

// Pods are called JOB-INDEX.SERVICE.NAMESPACE and so on.
std::string first_pod(const Setting& index) {
  std::string name = full_host_name();
  const size_t dot = name.find('.');
  if (dot == std::string::npos || !name.substr(0, dot).ends_with("-" + index.value)) {
    index.reject(
        fmt::format("but this pod, {}, has no such name in a service; set the pods' subdomain to a "
                    "headless service, or give --master_addr",
                    name));
  }
  return name.replace(dot - index.value.size(), index.value.size(), "0");
}

}  // namespace

void read_indexed_job(Settings& settings) {
  const auto index = find_variable("JOB_COMPLETION_INDEX");
  const Setting* nodes = find_setting(settings, "nnodes");
  // Without a number of nodes, each pod is a job of its own, as in a sweep.
  if (!index || nodes == nullptr || nodes->value == "1" || is_switched_on(settings, "standalone")) {
    return;
  }
  fill_in(settings, "node_rank", [&] { return *index; });
  if (settings.contains("rdzv_endpoint")) return;
  fill_in(settings, "master_addr",
          [&] { return Setting{first_pod(*index), "the Indexed Job", Setting::Origin::variable}; });
}

}  // namespace xlaunch
