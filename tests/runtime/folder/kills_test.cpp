// Each change to a run's folder is killed before its first step, its second, and so on.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdio>
#include <map>

#include "runtime/folder/drafts.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/owner.h"
#include "runtime/formats/output_folder.h"
#include "tests/support/scratch.h"

namespace {

constexpr int killed_status = 9;
// Of a child that is to be killed.
int steps_left = -1;

template <class... Arguments>
int take_step(const char* name, Arguments... arguments) {
  if (steps_left == 0) ::_exit(killed_status);
  if (steps_left > 0) --steps_left;
  return reinterpret_cast<int (*)(Arguments...)>(::dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// These stand in for the C library's, through which every name changes.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int rename(const char* from, const char* to) noexcept {
  return take_step("rename", from, to);
}

extern "C" int remove(const char* path) noexcept {
  return take_step("remove", path);
}

extern "C" int unlinkat(int folder, const char* name, int flags) noexcept {
  return take_step("unlinkat", folder, name, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace xlaunch {
namespace {

using Files = std::map<std::string, std::string>;

void write_files(const fs::path& folder, const Files& files) {
  for (const auto& [name, content] : files) {
    fs::create_directories((folder / name).parent_path());
    File::create(folder / name, 0).write(content);
  }
}

// But for the lock and the record.
Files read_files(const fs::path& folder) {
  Files files;
  for (const fs::path& name : files_below(folder)) {
    if (name != lock_file && name != record_file) files[name] = read_file(folder / name, 1 << 20);
  }
  return files;
}

// Gives `check` the folder as each possible kill of `change` leaves it, and at last as it ends.
void kill_at_every_step(const Files& before, const std::function<void(const fs::path&)>& change,
                        const std::function<void(const fs::path&)>& check) {
  for (int steps = 0, status = killed_status; status == killed_status; ++steps) {
    CAPTURE(steps);
    const test::Scratch scratch;
    write_files(scratch.path(), before);
    const pid_t child = ::fork();
    if (child == 0) {
      ::close(STDERR_FILENO);
      ::dup(STDIN_FILENO);
      steps_left = steps;
      try {
        change(scratch.path());
      } catch (const std::exception&) {
        ::_exit(1);
      }
      ::_exit(0);
    }
    REQUIRE(::waitpid(child, &status, 0) == child);
    status = WEXITSTATUS(status);
    REQUIRE((status == killed_status || (status == 0 && steps > 1)));
    check(scratch.path());
  }
}

void publish_model(const fs::path& folder, const Files& files) {
  ModelDraft draft(folder);
  write_files(draft.path(), files);
  draft.publish();
}

}  // namespace

TEST_CASE("a kill while one run replaces another leaves one of them whole") {
  const Files old_run{{"checkpoint-2/shard", "old 2"}, {"checkpoint-4/shard", "old 4"},
                      {"metrics.jsonl", "old"},        {"history/samples.jsonl", "old"},
                      {"summary.json", "old"},         {"model.safetensors", "old"},
                      {"notes.txt", "the user's"}};
  const test::Scratch elsewhere;
  elsewhere.write("checkpoint-1/shard", "best");
  const Files new_run{{"checkpoint-1/shard", "best"},
                      {"checkpoint-2/shard", "new 2"},
                      {"metrics.jsonl", "new"},
                      {"model.safetensors", "old"},
                      {"notes.txt", "the user's"},
                      {"superseded-1/checkpoint-2/shard", "old 2"},
                      {"superseded-1/checkpoint-4/shard", "old 4"},
                      {"superseded-1/history/samples.jsonl", "old"},
                      {"superseded-1/metrics.jsonl", "old"},
                      {"superseded-1/model.safetensors", "old"},
                      {"superseded-1/summary.json", "old"}};
  bool has_seen_new = false;
  kill_at_every_step(
      old_run,
      [&](const fs::path& output) {
        FolderOwner owner(output);
        owner.claim();
        carry_checkpoint(elsewhere.path() / "checkpoint-1", checkpoint_path(output, 1), [] {});
        owner.begin_run({});
        write_files(output, {{"metrics.jsonl", "new"}});
        write_files(draft_of(checkpoint_path(output, 2)), {{"shard", "new 2"}});
        publish_checkpoint(checkpoint_path(output, 2));
      },
      [&](const fs::path& output) {
        FolderOwner(output).claim();
        restore_replaced_run(output);
        has_seen_new = has_seen_new || read_files(output) != old_run;
        CHECK(read_files(output) == (has_seen_new ? new_run : old_run));
      });
  CHECK(has_seen_new);
}

TEST_CASE("a kill while one model replaces another never leaves a mixture") {
  const Files single{{"config.json", "a"}, {"model.safetensors", "single"}, {"vocab.json", "a"}};
  const Files retrained{{"config.json", "a"}, {"model.safetensors", "again"}, {"vocab.json", "a"}};
  const Files other{{"config.json", "b"}, {"model.safetensors", "other"}, {"merges.txt", "b"}};
  const auto parts = [](const std::string& content) -> Files {
    return {{"config.json", "a"},
            {"model-00001-of-00002.safetensors", content},
            {"model-00002-of-00002.safetensors", content},
            {"model.safetensors.index.json", "index"}};
  };
  const Files adapter{{"adapter_config.json", "c"}, {"adapter_model.safetensors", "adapter"}};
  const auto models = GENERATE_REF(values<std::pair<Files, Files>>({{single, retrained},
                                                                    {single, other},
                                                                    {single, parts("new")},
                                                                    {parts("old"), single},
                                                                    {parts("old"), parts("new")},
                                                                    {single, adapter}}));
  const Files& before = models.first;
  const Files& after = models.second;
  bool has_seen_new = false;
  kill_at_every_step(
      before, [&](const fs::path& folder) { publish_model(folder, after); },
      [&](const fs::path& folder) {
        Files visible = read_files(folder);
        std::erase_if(visible, [](const auto& file) { return file.first.starts_with('.'); });
        const bool loads = visible.contains("model.safetensors") ||
                           visible.contains("model.safetensors.index.json") ||
                           visible.contains("adapter_model.safetensors");
        if (loads || after == retrained) CHECK((visible == before || visible == after));

        FolderOwner(folder).claim();
        has_seen_new = has_seen_new || read_files(folder) != before;
        CHECK(read_files(folder) == (has_seen_new ? after : before));
      });
  CHECK(has_seen_new);
}

}  // namespace xlaunch
