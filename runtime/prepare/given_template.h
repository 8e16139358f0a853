#pragma once

#include <filesystem>

#include "runtime/job/model/model_files.h"
#include "runtime/job/settings/job_spec.h"

// What follows from the chat_template setting. Each function does nothing if it is not set.
namespace xlaunch {

// The job, with the tokens of a built-in template that the model's tokenizer lacks to be added.
JobSpec with_template_tokens(JobSpec job, const std::filesystem::path& model_folder);

// Refuses a template that ends answers with text in which the tokenizer finds no special token,
// since generation could not stop there.
void require_stop_token(const JobSpec& job, const std::filesystem::path& model_folder);

// Makes the template the result's only one.
void replace_templates(Companions& files, const JobSpec& job,
                       const std::filesystem::path& model_folder);

}  // namespace xlaunch
