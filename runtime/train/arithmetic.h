#pragma once

#include <c10/core/Device.h>

#include "runtime/job/settings/job_spec.h"

namespace xlaunch {

class Setup;

// Before a model is built: drops the device's kernels that fail their trials, with a notice, and
// applies the job's tf32 and portable_dropout.
void prepare_arithmetic(c10::Device device, DType compute, const JobSpec& job, int rank);

// After that: lets cuDNN's attention race for the job's micro-batches, if they have fixed shapes.
void choose_attention(const Setup& setup, c10::Device device, int rank);

}  // namespace xlaunch
