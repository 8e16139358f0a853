#include "runtime/prepare/given_template.h"

#include <algorithm>

#include "env/base/error.h"
#include "env/base/file.h"
#include "runtime/data/chat/tokenizer_files.h"

namespace xlaunch {

JobSpec with_template_tokens(JobSpec job, const fs::path& model_folder) {
  const auto chosen = choose_chat_template(job.data.chat_template, model_folder);
  if (!chosen || chosen->tokens.empty()) return job;
  const TokenizerFiles files(model_folder, "");
  std::vector<std::string>& added = job.model.special_tokens;
  for (const std::string& token : chosen->tokens) {
    if (!files.tokenizer().is_added(token) && std::ranges::count(added, token) == 0) {
      added.push_back(token);
    }
  }
  return job;
}

void require_stop_token(const JobSpec& job, const fs::path& model_folder) {
  if (!choose_chat_template(job.data.chat_template, model_folder)) return;
  if (!fs::exists(model_folder / "tokenizer.json")) return;
  const TokenizerFiles files(model_folder, job.data.chat_template);
  const auto format = files.make_chat_format();
  const std::string& ending = format->usual_template().ending();
  if (ending.empty() || !turn_ends(files).empty()) return;
  refuse(
      "{} ends an answer with {:?}, which is no token of this model, so the result would never "
      "stop; add that token with --add_special_tokens, or write {{{{ eos_token }}}} there",
      format->usual_template().name(), ending.substr(0, 80));
}

void replace_templates(Companions& files, const JobSpec& job, const fs::path& model_folder) {
  const auto chosen = choose_chat_template(job.data.chat_template, model_folder);
  if (!chosen) return;
  for (const std::string& name : named_template_files(model_folder)) files[name] = "";
  if (fs::exists(model_folder / processor_template_file)) files[processor_template_file] = "";
  files[chat_template_file] = chosen->source;
}

}  // namespace xlaunch
