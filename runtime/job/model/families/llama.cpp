#include "runtime/job/model/families/families.h"
#include "runtime/job/model/families/parts.h"

namespace xlaunch {

void read_llama(const ConfigSection& config, ModelConfig& model) {
  read_llama_form(config, model);
  model.qkv_bias = model.attention_output_bias = config.flag("attention_bias");
  model.mlp_bias = config.flag("mlp_bias");
}

}  // namespace xlaunch
