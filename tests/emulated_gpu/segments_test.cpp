#include "runtime/gpu/segments.h"

#include <cstdlib>

#include "tests/support/torch_check.h"

namespace xlaunch::gpu {

TEST_CASE("Expandable segments stay on only if memory can be had from them") {
  for (const char* name : {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"}) ::unsetenv(name);
  CHECK(!prefer_expandable_segments([] {}));
  CHECK(are_segments_expandable());

  const auto as_under_wsl = [] {
    TORCH_CHECK(!are_segments_expandable(), "CUDA driver error: unknown error");
  };
  CHECK(prefer_expandable_segments(as_under_wsl) == "CUDA driver error: unknown error");
  CHECK(!are_segments_expandable());
  // A card that is simply full is not blamed on them.
  CHECK_THROWS(prefer_expandable_segments([] { TORCH_CHECK(false, "CUDA out of memory"); }));

  ::setenv("PYTORCH_ALLOC_CONF", "max_split_size_mb:512", 1);
  CHECK(!prefer_expandable_segments([] {}));
  CHECK(!are_segments_expandable());
  ::unsetenv("PYTORCH_ALLOC_CONF");
}

}  // namespace xlaunch::gpu
