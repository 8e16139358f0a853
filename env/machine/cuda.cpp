#include "env/machine/cuda.h"

namespace xlaunch {

bool built_with_cuda() {
  return XLAUNCH_CUDA != 0;
}

}  // namespace xlaunch
