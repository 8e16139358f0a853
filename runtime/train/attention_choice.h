#pragma once

#include <c10/core/Device.h>

namespace xlaunch {

class Setup;

// Once the Learner has tried the device's kernels: lets cuDNN's attention race for the job's
// micro-batches, if they have fixed shapes.
void choose_attention(const Setup& setup, c10::Device device, int rank);

}  // namespace xlaunch
