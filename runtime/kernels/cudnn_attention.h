#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runtime/kernels/attention.h"

// cuDNN's attention, which on Hopper and Blackwell can outrun flash attention. It compiles a plan
// for every shape that it meets, and PyTorch keeps its route for uneven documents switched off. So
// it is used only for documents that all have one length, in shapes for which it was faster in a
// race at start-up.
namespace xlaunch::kernels {

// Runs `work`, and returns the seconds until the device has done it.
using Stopwatch = std::function<double(const std::function<void()>& work)>;

// Races cuDNN against the device's present attention on this shape, unless it cannot take it, and
// chooses it if it agrees and is faster. Returns what was wrong if it disagreed or failed.
std::optional<std::string> race_cudnn(const Attention& shape, const at::TensorOptions& like,
                                      const Stopwatch& stopwatch);

bool is_chosen_for_cudnn(const at::Tensor& qkv, const Attention& options);
bool has_cudnn_won_a_race();

AttentionResult cudnn_attention(const at::Tensor& qkv, const Attention& options);
at::Tensor cudnn_attention_backward(const at::Tensor& dy, const at::Tensor& qkv,
                                    const AttentionResult& result, const Attention& options);

}  // namespace xlaunch::kernels
