#include "apps/worker/plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/agent/core.h"
#include "xlaunch/plugin.h"

namespace xlaunch {

namespace {

[[noreturn]] void refuse_plugin(const std::string& path, std::string_view fault) {
  exit_worker(fmt::format("XLAUNCH_PLUGIN={:?} {}", path, fault), refusal_status);
}

}  // namespace

void apply_plugin(AgentOptions& options) {
  const std::string path = get_variable("XLAUNCH_PLUGIN").value_or("");
  if (path.empty()) return;
  // Never closed, since LibTorch keeps what it registers. A bare name would be searched for.
  void* library = ::dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    refuse_plugin(path, fmt::format("cannot be loaded ({}); name a shared library", ::dlerror()));
  }
  void* configure = ::dlsym(library, "xlaunch_configure");
  if (configure == nullptr) {
    refuse_plugin(path, "lacks xlaunch_configure; define it as <xlaunch/plugin.h> declares it");
  }
  reinterpret_cast<decltype(&xlaunch_configure)>(configure)(options);
}

}  // namespace xlaunch
