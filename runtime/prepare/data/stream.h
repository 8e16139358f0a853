#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/job/settings/inputs.h"
#include "runtime/prepare/data/job_data.h"

// The making of a stream's blocks, which runtime/data/encoding/stream_reader.h reads.
namespace xlaunch {

// Makes the first block the training examples, so that the job can be checked and planned.
void prepare_stream(Inputs& inputs, const std::vector<Data>& sources, const JobSpec& job);

// Makes one block after another from `place`, until standard input ends.
void serve_stream(const JobSpec& job, const Inputs& inputs, const std::filesystem::path& folder,
                  const std::string& place);

}  // namespace xlaunch
