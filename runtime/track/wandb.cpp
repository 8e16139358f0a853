// Weights & Biases, whose protocol is not public, through the user's own Python package.

#include <sys/socket.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "env/base/text.h"
#include "env/process/lookup.h"
#include "env/process/socket_pair.h"
#include "env/process/spawn.h"
#include "runtime/track/tracker.h"

namespace xlaunch {
namespace {

constexpr const char* wandb_helper_source =
#include "track/wandb_helper.py.inc"
    ;

// Without the working folder on the path, where wandb's own folder `wandb` would pass for it.
constexpr const char* wandb_helper_start =
    "import os, sys; sys.path = [*filter(None, sys.path)]; exec(os.environ.pop('XLAUNCH_WANDB'))";

class Wandb final : public Tracker {
 public:
  explicit Wandb(const TrackedRun& run) : run_(run), python_(find_python()) {
    Variables variables = current_environment();
    std::erase_if(variables, [](const auto& each) { return each.first.starts_with("XLAUNCH_"); });
    variables["XLAUNCH_WANDB"] = wandb_helper_source;
    auto [ours, theirs] = socket_pair();
    socket_ = std::move(ours);
    helper_ = spawn({.argv = {python_, "-c", wandb_helper_start},
                     .environment = std::move(variables),
                     .input = theirs.get(),
                     .output = STDERR_FILENO});
  }
  Wandb(const Wandb&) = delete;
  Wandb& operator=(const Wandb&) = delete;
  ~Wandb() override {
    socket_ = Descriptor();
    wait_for_exit(helper_);
  }

  std::string open(const std::string& id) override {
    const WatchSpec& watch = run_.watch;
    const bool is_named_outside = watch.run_name.empty() && get_variable("WANDB_NAME");
    const bool has_project = !watch.project.empty() || get_variable("WANDB_PROJECT");
    return ask("open", {{"config", run_.settings},
                        {"id", id},
                        {"name", is_named_outside ? "" : run_.name()},
                        {"project", has_project ? watch.project : "xlaunch"},
                        {"entity", watch.wandb_entity},
                        {"mode", watch.wandb_mode},
                        {"dir", get_variable("WANDB_DIR").value_or(run_.folder)}});
  }

  void send(const Json& lines, int64_t /*time*/) override { ask("send", {{"lines", lines}}); }
  void close(const std::string& status) override { ask("close", {{"status", status}}); }

 private:
  Json ask(const char* method, const Json& arguments) const {
    const std::string question =
        Json::array({method, arguments}).dump(-1, ' ', false, Json::error_handler_t::replace) +
        "\n";
    // A blocking socket takes all of it, unless the helper has ended.
    ::send(socket_.get(), question.data(), question.size(), MSG_NOSIGNAL);
    std::string line;
    for (char c = 0; c != '\n'; line += c) {
      if (::read(socket_.get(), &c, 1) != 1) fail("its helper process has ended");
    }
    const Json answer = Json::parse(line);
    if (!answer.contains("error")) return answer.at("result");
    const std::string error = answer["error"];
    if (answer.at("is_passing")) fail("{:.300}", error);
    if (!error.starts_with("ModuleNotFoundError")) refuse("{:.300}", error);
    refuse("{} cannot import it ({:.100}); run `pip install wandb`, or set PYTHON_EXEC", python_,
           error);
  }

  const TrackedRun& run_;
  std::string python_;
  Descriptor socket_;
  pid_t helper_ = 0;
};

}  // namespace

std::unique_ptr<Tracker> make_wandb_tracker(const TrackedRun& run) {
  return std::make_unique<Wandb>(run);
}

}  // namespace xlaunch
