#include "runtime/snapshot/rescue.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "env/base/json.h"
#include "env/base/text.h"
#include "runtime/checkpoint/carried.h"
#include "runtime/checkpoint/shard_writer.h"
#include "runtime/folder/drafts.h"
#include "runtime/folder/earlier_run.h"
#include "runtime/folder/owner.h"
#include "runtime/folder/result.h"
#include "runtime/formats/digest.h"
#include "runtime/formats/output_folder.h"
#include "runtime/job/model/model_files.h"
#include "runtime/snapshot/label.h"
#include "runtime/snapshot/notice_board.h"
#include "runtime/telemetry/faults.h"

namespace xlaunch {
namespace {

// For nodes that may have been lost, and for those without which no snapshot is whole.
constexpr Seconds short_patience{5};
constexpr Seconds long_patience{30};

ManifestFile write_out(ManifestFile file, const fs::path& draft) {
  const File source = File::open(file.source);
  fs::create_directories((draft / file.name).parent_path());
  BulkFile target(draft / file.name);
  Digest digest;
  std::string block;
  for (int64_t done = 0; done < file.bytes; done += std::ssize(block)) {
    block.resize(std::min<int64_t>(file.bytes - done, 1 << 20));
    source.read_at(file.source_offset + done, block.data(), block.size());
    target.append(block);
    digest.append(block);
  }
  target.finish();
  file.checksum = digest.checksum();
  return file;
}

// Each node posts an offer. The first to see a whole snapshot among them takes the chair, and posts
// which node writes which file. Each writes its own and posts a receipt, and the chair publishes.
class Rescue {
 public:
  Rescue(const Vault& vault, const JobSpec& job, const Inputs& inputs, const EndedJob& ended)
      : job_(job),
        inputs_(inputs),
        ended_(ended),
        output_(job.output.folder),
        labels_(read_labels(vault.slots())),
        board_(output_ / fmt::format(".checkpoint-rescue-{}.partial", ended.id)),
        draft_(board_.folder() / "draft") {
    for (const SnapshotLabel& label : labels_) step_ = std::max(step_, label.manifest.step);
  }

  void run() {
    try {
      if (is_needless()) return;
      require_own_folder();
      if (!save()) return;
      const bool is_aside = !is_saved();
      notice("saved {}; add --output_dir {} --resume_from_checkpoint {} to go on",
             (is_aside ? aside() : checkpoint_path(output_, step_)).string(), output_.string(),
             is_aside ? aside().string() : "auto");
    } catch (const std::runtime_error& error) {
      if (!is_needless()) notice("the snapshot of step {} was not saved: {}", step_, error.what());
      // Others go on without a node that has no part in the work.
      if (has_part_ && !is_chair_) return board_.try_post("failure", error.what());
      board_.withdraw();
    }
    if (is_chair_) board_.remove();
  }

 private:
  bool is_saved() const {
    const std::vector<int64_t> steps = own_checkpoint_steps(output_);
    return !steps.empty() && steps.front() >= step_;
  }

  // Where the checkpoint goes if the folder stays locked. A rank that is stuck in the kernel keeps
  // its lock, and so does a lost node for a while. No job takes this name for one of its own.
  fs::path aside() const { return checkpoint_path(output_, step_) += "-rescued"; }

  // Also if the run has finished, or the job has gone on without this node.
  bool is_needless() const {
    const std::vector<Stint> stints = read_stints(output_);
    const Start* last = stints.empty() ? nullptr : &stints.back().start;
    const bool is_ours = last != nullptr && last->job_id == ended_.id;
    return (is_ours && (last->attempt > ended_.attempt || Ending::read(output_))) ||
           ((is_ours || last == nullptr) && is_saved());
  }

  // As the job would have done, it makes a folder again that was removed.
  void require_own_folder() const {
    const std::vector<Stint> stints = read_stints(output_);
    const bool is_empty = !fs::exists(output_ / record_file) && checkpoint_steps(output_).empty() &&
                          !holds_model(output_);
    const bool is_ours = stints.empty()
                             ? is_empty || RunRecord::of_earlier_attempt(
                                               job_, get_variable(launch_id_variable).value_or(""))
                             : stints.back().start.job_id == ended_.id;
    if (!is_ours) fail("{} now belongs to another job", output_.string());
  }

  // False if the folder turns out to have as much.
  bool save() {
    board_.post("offer", make_offer(labels_));
    const std::optional<Json> choice = await_choice();
    if (!choice) {
      board_.withdraw();
      return false;
    }
    const SnapshotId id{choice->at("attempt"), choice->at("serial")};
    step_ = choice->at("step");
    const Json& writers = choice->at("writers");
    has_part_ = writers.contains(board_.own_name());
    if (has_part_) {
      notice("saving the last snapshot, of step {}; Ctrl-C gives that up", step_);
      board_.post("receipt", write_part(id, writers.at(board_.own_name())).dump());
    }
    if (is_chair_) {
      board_.await([&] { return board_.read("receipt").size() == writers.size(); });
      publish(std::ranges::find(labels_, id, &SnapshotLabel::id)->manifest);
    }
    // A scheduler would end the other nodes' work as soon as this one's launcher has exited.
    board_.await([&] { return is_saved() || is_there(aside()); });
    return true;
  }

  // Returns the receipt.
  Json write_part(SnapshotId id, const Json& names) const {
    const auto files = files_of(labels_, id);
    Json receipt = Json::array();
    const uintmax_t free_bytes = fs::space(output_).available;
    try {
      for (const Json& name : names) {
        receipt.push_back(write_out(files.at(name), draft_).serialize());
      }
    } catch (const std::runtime_error&) {
      // Only now, because some file systems report no room however much they have.
      uintmax_t bytes = 0;
      for (const Json& name : names) bytes += files.at(name).bytes;
      if (bytes <= free_bytes) throw;
      fail("it needs {}, and {} has {} free", format_bytes(bytes), output_.string(),
           format_bytes(free_bytes));
    }
    return receipt;
  }

  std::optional<Json> await_choice() {
    for (const auto began = steady_now();; NoticeBoard::pause()) {
      if (const auto choices = board_.read("choice"); !choices.empty()) {
        return Json::parse(choices.begin()->second);
      }
      if (is_saved()) return std::nullopt;
      const Seconds waited = steady_now() - began;
      const auto offers = board_.read("offer");
      const bool has_all = std::ssize(offers) >= ended_.nodes;
      if (!has_all && waited < short_patience) continue;
      const auto texts = offers | std::views::values;
      const auto whole = find_newest_whole({texts.begin(), texts.end()});
      if (whole) step_ = whole->step;
      if (whole ? waited > 2 * long_patience : has_all || waited > long_patience) {
        fail("only part of it is left");
      }
      if (whole && !is_saved()) try_to_chair(*whole, offers);
    }
  }

  void try_to_chair(const WholeSnapshot& whole, const std::map<std::string, std::string>& offers) {
    if (std::ranges::count(labels_, whole.id, &SnapshotLabel::id) == 0) return;
    is_chair_ = fs::create_directory(draft_);
    if (!is_chair_) return;
    const auto names = offers | std::views::keys;
    const std::vector<std::string> nodes(names.begin(), names.end());
    std::vector<int64_t> loads(nodes.size());
    Json choice{{"attempt", whole.id.attempt}, {"serial", whole.id.serial}, {"step", whole.step}};
    for (const auto& [name, holders] : whole.holders) {
      const int64_t writer = std::ranges::min(holders, {}, [&](int64_t i) { return loads[i]; });
      ++loads[writer];
      choice["writers"][nodes[writer]].push_back(name);
    }
    board_.post("choice", choice.dump());
  }

  void publish(Manifest manifest) const {
    manifest.files.clear();
    const auto receipts = board_.read("receipt");
    for (const std::string& receipt : receipts | std::views::values) {
      for (const Json& file : Json::parse(receipt)) {
        manifest.files.push_back(ManifestFile::parse(file));
      }
    }
    std::ranges::sort(manifest.files, {}, &ManifestFile::name);
    add_carried(manifest);
    manifest.write(draft_);

    if (is_needless()) fail("the job has gone on");
    FolderOwner owner(output_);
    const bool is_held = owner.try_hold();
    require_own_folder();
    if (!is_held) {
      fs::remove_all(aside());
      fs::rename(draft_, aside());
      return sync_folder(output_);
    }
    const fs::path checkpoint = checkpoint_path(output_, step_);
    fs::remove_all(draft_of(checkpoint));
    fs::rename(draft_, draft_of(checkpoint));
    publish_checkpoint(checkpoint);
    board_.remove();
    keep_outgoing_run(output_);
    remove_leftovers(output_);
  }

  // Snapshots hold nothing that is frozen.
  void add_carried(Manifest& manifest) const {
    if (job_.adapter.is_used) return;
    const ModelFiles model = open_model_files(inputs_.model_folder);
    if (model.carried.empty()) return;
    CarriedCopy copy(model.carried, board_.folder(), [] {});
    manifest.files.push_back(copy.file());
    link_or_copy(copy.file().source, draft_ / copy.file().name);
  }

  const JobSpec& job_;
  const Inputs& inputs_;
  const EndedJob& ended_;
  fs::path output_;
  std::vector<SnapshotLabel> labels_;
  NoticeBoard board_;
  fs::path draft_;
  // The newest that this node has any of, until one is chosen.
  int64_t step_ = 0;
  bool has_part_ = false;
  bool is_chair_ = false;
};

}  // namespace

void rescue_snapshot(const Vault& vault, const JobSpec& job, const Inputs& inputs,
                     const EndedJob& ended) {
  Rescue(vault, job, inputs, ended).run();
}

}  // namespace xlaunch
