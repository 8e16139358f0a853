#include "runtime/blocks/decoder_layer.h"

namespace xlaunch {

DecoderLayer::DecoderLayer(const ModelConfig& config, const Parameters& parameters, int64_t index,
                           const Positions& positions)
    : scope_(config.names.layer(index)),
      wiring_(config.wiring),
      mlp_kind_(config.mlp),
      attention_norm_(config, parameters, scope_ + config.names.attention_norm),
      qkv_(parameters, scope_ + config.names.qkv.name),
      attention_(config, parameters, index, positions),
      attention_output_(parameters, scope_ + config.names.attention_output.name),
      attention_dropout_(config.attention_output_dropout, scope_ + "attention"),
      up_(parameters, scope_ + config.names.up.name),
      down_(parameters, scope_ + config.names.down.name),
      mlp_dropout_(config.mlp_output_dropout, scope_ + "mlp") {
  if (!config.names.mlp_norm.empty()) {
    mlp_norm_.emplace(config, parameters, scope_ + config.names.mlp_norm);
  }
}

at::Tensor DecoderLayer::operator()(const at::Tensor& x, const Angles& angles,
                                    const TokenBatch& batch) const {
  const Fork first = attention_norm_.fork(x);
  at::Tensor attended = attend(first.normed, angles, batch);
  if (wiring_ == Wiring::parallel) {
    const Fork second = mlp_norm_ ? mlp_norm_->fork(first.stream) : first;
    return mlp_dropout_(attended.add(mlp(second.normed, batch)), batch, second.stream);
  }
  const Fork second = attention_dropout_.acts_on(batch)
                          ? mlp_norm_->fork(attention_dropout_(attended, batch, residual(first)))
                          : mlp_norm_->fork(residual(first), attended);
  attended.reset();
  return mlp_dropout_(mlp(second.normed, batch), batch, residual(second));
}

at::Tensor DecoderLayer::attend(const Remakeable& x, const Angles& angles,
                                const TokenBatch& batch) const {
  return attention_output_(attention_(qkv_(x, batch), angles, batch), batch);
}

at::Tensor DecoderLayer::mlp(const Remakeable& x, const TokenBatch& batch) const {
  return down_(activate(mlp_kind_, up_(x, batch)), batch);
}

const at::Tensor& DecoderLayer::residual(const Fork& fork) const {
  return wiring_ == Wiring::normed_residual ? fork.normed.value : fork.stream;
}

}  // namespace xlaunch
