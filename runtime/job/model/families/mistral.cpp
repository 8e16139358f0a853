#include "runtime/job/model/families/families.h"
#include "runtime/job/model/families/parts.h"

namespace xlaunch {

void read_mistral(const ConfigSection& config, ModelConfig& model) {
  read_llama_form(config, model, {.kv_heads = 8, .max_positions = 131072});
  read_windows(config, model, 0);
}

}  // namespace xlaunch
