#include <catch2/catch_test_macros.hpp>
#include <string>

#include "runtime/job/model/model_config.h"
#include "tests/support/scratch.h"

namespace xlaunch {

// Stored checkpoints hold a hash of these texts, and would refuse their own model after a change.
TEST_CASE("released families keep their signatures") {
  const test::Scratch scratch;
  const auto signature = [&](const std::string& members) {
    const std::string sizes = R"({"vocab_size": 9, "hidden_size": 8, "intermediate_size": 8,
        "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, )";
    return read_model_config(scratch.write("config.json", sizes + members + "}")).signature;
  };
  CHECK(signature(R"("model_type": "llama")") == "2 1 1.000e-06 [1.000e+00, 1.000e-02]");
  CHECK(signature(R"("model_type": "mistral")") ==
        "2 1 1.000e-06 [1.000e+00, 1.000e-02][4096, 4096] [] 1.000e+00 false 0 0");
  CHECK(signature(R"("model_type": "falcon")") ==
        "2 1 1.000e-05 [1.000e+00, 1.000e-02][] [] 1.000e+00 false 1 2");
  CHECK(signature(R"("model_type": "bloom", "apply_residual_connection_post_layernorm": true)") ==
        "2 2 1.000e-05 [][] [6.250e-02, 3.906e-03] 1.000e+00 false 2 1");
  CHECK(signature(R"("model_type": "gpt2", "scale_attn_by_inverse_layer_idx": true)") ==
        "2 2 1.000e-05 [][] [] 1.000e+00 true 2 0");
}

}  // namespace xlaunch
