#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/tensors/quantized_row.h"

namespace xlaunch {

// Some of a model's modules, chosen as PEFT chooses them.
struct ModuleChoice {
  // Each is a module's whole name, or its end from a dot on.
  std::vector<std::string> suffixes;
  // Instead: a regular expression for the whole name, all_linear or linear_modules.
  std::string pattern;

  bool is_empty() const { return suffixes.empty() && pattern.empty(); }
};

// Every projection but the head.
inline constexpr const char* all_linear = "all-linear";
// The same without the experts and routers that PEFT counts among them in two families.
inline constexpr const char* linear_modules = "linear-modules";

// LoRA, and how the weights that it leaves frozen are held.
struct AdapterSpec {
  bool is_used = false;
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  bool is_rank_stabilized = false;
  ModuleChoice targets;  // empty: the family's usual ones
  ModuleChoice saved;    // trained whole
  // Experts' matrices and routers' weights, by the ends of their names.
  ModuleChoice parameters;
  // A rank and an alpha for some of those, by regular expressions for the ends of their names.
  std::map<std::string, double> rank_pattern;
  std::map<std::string, double> alpha_pattern;
  // Tokens whose rows of the embedding and the head are trained too, in ascending order.
  std::vector<int64_t> trained_tokens;
  // A PEFT adapter's folder to go on from, if any.
  std::string path;
  Quantization quantization = Quantization::none;
  bool is_nested = false;

  // What the adapter's output is multiplied by.
  double scale() const { return scale_of(rank, alpha); }
  double scale_of(int64_t own_rank, double own_alpha) const;
};

}  // namespace xlaunch
