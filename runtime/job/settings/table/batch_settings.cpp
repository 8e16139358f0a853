#include "runtime/job/settings/table/batch_settings.h"

namespace xlaunch {

namespace {

using namespace field;

constexpr int64_t most_rows = 1 << 24;

}  // namespace

SettingGroup batch_settings(JobSpec& job) {
  BatchSpec& batch = job.batch;
  return {
      "Batches",
      {
          {{"global_batch_size"},
           integer(batch.global, 1, most_rows),
           "",
           "Examples per update, whatever the number of ranks"},
          {{"per_device_train_batch_size", "per_gpu_train_batch_size"},
           integer(batch.per_device, 1, most_rows),
           "8",
           "Examples of full length that a rank must have room for at once"},
          {{"gradient_accumulation_steps"},
           integer(batch.accumulation, 1, 1 << 16),
           "1",
           "Such batches per update; they run together as far as memory allows"},
          {{"micro_batch_tokens"},
           integer(batch.micro_batch_tokens, 1),
           "",
           "The most tokens that a rank holds at once, instead of a number chosen from the batch "
           "size and the free memory"},
          {{"share_prefixes"},
           boolean(batch.shares_prefixes),
           "true",
           "Run the tokens that rows begin with in common only once; the result is the same, to "
           "rounding"},
          {{"per_device_eval_batch_size", "per_gpu_eval_batch_size"},
           integer(batch.eval_per_device, 1, most_rows),
           "8",
           "The batch size for evaluation"},
          {{"num_train_epochs"}, real(batch.epochs, {.below = 1e9}), "3", "Passes over the data"},
          {{"max_steps"},
           integer(batch.max_steps, -1),
           "-1",
           "Updates in all; if positive, replaces num_train_epochs"},
          {{"shuffle"},
           boolean(batch.shuffle),
           "true",
           "A new order every epoch; false keeps the file's order"},
          {{"dataloader_drop_last"},
           boolean(batch.drop_last),
           "false",
           "Leave out each epoch's short last batch"},
          {{"seed"}, integer(job.seed, 0), "42", "Seeds order, dropout and rounding"},
          {{"portable_dropout"},
           boolean(job.portable_dropout),
           "false",
           "On a GPU, draw attention's dropout masks as the CPU does, the same on every layout; "
           "this is several times slower"},
          {{"data_seed"}, integer(batch.data_seed, 0), "", "Seeds the order instead of seed"},
      }};
}

}  // namespace xlaunch
