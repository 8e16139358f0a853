#pragma once

#include <string>

#include "runtime/hub/hub_settings.h"

namespace xlaunch::hub {

// The token to send. One that `hf auth login` got through a browser expires; within a day of that
// it is renewed and stored again, as huggingface_hub does. Empty if it has expired for good.
std::string current_token(const HubSettings& settings);

}  // namespace xlaunch::hub
