#pragma once

// LibTorch has a CHECK of its own. Its header comes first, so that no later include in a unity
// batch can replace Catch2's.
#include <c10/util/Logging.h>

#undef CHECK
#include <catch2/catch_test_macros.hpp>
