#include <unistd.h>

#include <CLI/CLI.hpp>

#include "apps/xlaunch/commands.h"
#include "env/error.h"
#include "launcher/process/spawn.h"

namespace xlaunch {

int run_export(const Settings& flags, const Arguments& arguments) {
  if (!flags.empty()) {
    flags.begin()->second.reject("has no use in export, which is one process; leave it out");
  }
  std::string checkpoint;
  std::string folder;
  std::string dtype = "auto";
  bool overwrite = false;
  CLI::App command("Turns a checkpoint into a Hugging Face folder.", "xlaunch export");
  command.footer("Example: xlaunch export runs/chat/checkpoint-500 chat-model");
  command.add_option("CHECKPOINT", checkpoint, "A checkpoint, or a run's folder for its newest")
      ->required();
  command.add_option("OUT", folder, "The folder to write")->required();
  command
      .add_option("--save_dtype,--save-dtype", dtype, "auto is the dtype that the run would save")
      ->check(CLI::IsMember({"auto", "fp32", "bf16", "fp16"}));
  command.add_flag("--overwrite_output_dir,--overwrite-output-dir", overwrite,
                   "Replace a model in OUT");
  try {
    command.parse(Arguments(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", command.help());
    return 0;
  } catch (const CLI::ParseError& error) {
    refuse("export: {}; see `xlaunch export --help`", error.what());
  }
  const std::string worker = sibling_executable("xlaunch-worker");
  ::execl(worker.c_str(), worker.c_str(), "export", checkpoint.c_str(), folder.c_str(),
          dtype.c_str(), overwrite ? "overwrite" : "keep", nullptr);
  fail_with_errno(fmt::format("cannot run {}", worker));
}

}  // namespace xlaunch
