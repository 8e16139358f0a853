#include "runtime/job/model/families/forms.h"

namespace xlaunch {
namespace {

void read_mistral(const ConfigSection& config, ModelConfig& model) {
  Layers layers = read_llama_form(config, model, {.kv_heads = 8, .max_positions = 131072});
  read_windows(config, layers, 0);
  add_layers(model, layers);
}

const ModelFamily mistral("mistral", read_mistral);

}  // namespace
}  // namespace xlaunch
