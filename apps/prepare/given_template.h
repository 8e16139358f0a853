#pragma once

#include <filesystem>

#include "runtime/spec/job_spec.h"
#include "runtime/spec/model_files.h"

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
