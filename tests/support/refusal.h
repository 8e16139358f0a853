#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "env/base/error.h"

// Checks that `expression` throws a Refusal whose message holds `text`.
#define CHECK_REFUSED(expression, text)                \
  CHECK_THROWS_MATCHES(expression, ::xlaunch::Refusal, \
                       Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(text)))
