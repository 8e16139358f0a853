// Writes a model's fp32 logits, which training never holds, for comparison with transformers'.
//   logits MODEL_FOLDER OUTPUT_FILE ID...

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include "env/base/file.h"
#include "runtime/blocks/language_model.h"
#include "runtime/blocks/parts.h"
#include "runtime/checkpoint/slice_reader.h"
#include "runtime/engine/stage_loop.h"
#include "runtime/job/model/model_files.h"
#include "runtime/kernels/matmul.h"
#include "runtime/optim/optimizer.h"

int main(int argc, char** argv) {
  using namespace xlaunch;
  const ModelFiles files = open_model_files(argv[1]);
  const ModelShape shape = decoder_shape(files.config);
  Mesh alone;
  Heartbeat heartbeat;
  StageLoop loop(shape, alone, {}, at::kCPU, heartbeat);
  const SliceReader reader(files.weights);
  // In fp32 on one rank, the master is the weights.
  for (const Unit& unit : loop.units()) {
    for (const PlacedSlice& placed : unit.slices()) {
      reader.read(placed.slice, values_of(placed, unit.master()));
    }
  }

  std::vector<int64_t> ids;
  for (int i = 3; i < argc; ++i) ids.push_back(std::stoll(argv[i]));
  const c10::NoGradGuard without_gradients;
  const LanguageModel model(files.config, loop.parameters());
  const auto pass =
      model.pass({at::tensor(ids), at::arange(std::ssize(ids)), {0, std::ssize(ids)}});
  at::Tensor x;
  for (size_t stage = 0; stage + 1 < shape.stages.size(); ++stage) x = pass->forward(stage, x);

  const Norm norm({loop.parameters()}, files.config.final_norm);
  const std::string head = files.config.head_name() + ".weight";
  const at::Tensor logits = kernels::linear(
      norm(x).value, loop.parameters().by_name.at(head).value.slice(0, 0, files.config.vocab_size));
  write_file_atomically(argv[2],
                        {static_cast<const char*>(logits.const_data_ptr()), logits.nbytes()});
}
