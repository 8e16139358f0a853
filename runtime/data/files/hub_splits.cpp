#include "runtime/data/files/hub_splits.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"
#include "env/base/words.h"

namespace xlaunch {
namespace {

using nlohmann::json;
using Names = std::vector<std::string>;
using Splits = std::map<std::string, Names>;

constexpr size_t names_shown = 20;
// What a card's config may set. A delimiter has no effect, since a table's header shows it.
constexpr std::string_view card_keys =
    "config_name data_files data_dir default description version features sep delimiter";

// A shell's glob, in which the segment ** stands for any number of folders.
bool matches(const Names& pattern, const Names& path) {
  // reached[i]: the pattern so far matches the first i segments.
  std::vector<bool> reached(path.size() + 1);
  reached[0] = true;
  for (const std::string& part : pattern) {
    std::vector<bool> next(reached.size());
    next[0] = part == "**" && reached[0];
    for (size_t i = 0; i < path.size(); ++i) {
      next[i + 1] = part == "**" ? next[i] || reached[i + 1]
                                 : reached[i] && ::fnmatch(part.c_str(), path[i].c_str(), 0) == 0;
    }
    reached = std::move(next);
  }
  return reached.back();
}

// A data set's data files, under one of its folders.
class Files {
 public:
  Files(const json& listing, fs::path folder) : folder_(std::move(folder)) {
    for (const json& sibling : listing.at("siblings")) {
      const std::string path = sibling.at("rfilename");
      const bool is_hidden = ("/" + path).find("/.") != std::string::npos;
      if (!is_hidden && !describes_data(path) && kind_of(path).format != Format::unknown) {
        segments_.emplace(path, pieces<std::string>(path, '/'));
      }
    }
  }

  // Pattern by pattern, each file once.
  Names find(const Names& patterns) const {
    Names found;
    std::set<std::string> seen;
    for (const std::string& pattern : patterns) {
      const Names parts = pieces<std::string>((folder_ / pattern).lexically_normal().native(), '/');
      const bool names_special_folder = pattern.find("__") != std::string::npos;
      for (const auto& [path, segments] : segments_) {
        const bool is_special = std::any_of(segments.begin(), segments.end() - 1,
                                            [](auto& name) { return name.starts_with("__"); });
        if (is_special && !names_special_folder) continue;
        if (matches(parts, segments) && seen.insert(path).second) found.push_back(path);
      }
    }
    return found;
  }

 private:
  fs::path folder_;
  std::map<std::string, Names> segments_;
};

// In `forms`, @ stands for a word that names a split, and ~ for what may border on it.
Splits splits_by_keyword(const Files& files, const Names& forms) {
  const Splits keywords{{"train", {"train", "training"}},
                        {"validation", {"validation", "valid", "dev", "val"}},
                        {"test", {"test", "testing", "eval", "evaluation"}}};
  Splits splits;
  for (const auto& [split, words] : keywords) {
    Names patterns;
    for (const std::string& word : words) {
      for (const std::string& form : forms) {
        std::string& pattern = patterns.emplace_back();
        for (const char c : form) {
          pattern += c == '@' ? word : c == '~' ? "[-._ 0-9]" : std::string{c};
        }
      }
    }
    if (Names found = files.find(patterns); !found.empty()) splits[split] = std::move(found);
  }
  return splits;
}

// The library's patterns can put a test file into the training split, or a file into both.
void settle_conflicts(Splits& splits, const Names& all) {
  const std::vector<DataSplit> own = splits_of_files({all.begin(), all.end()});
  std::map<std::string, std::string> proper;
  for (size_t i = 0; i < all.size(); ++i) {
    if (own[i] == DataSplit::unnamed) continue;
    proper[all[i]] = own[i] == DataSplit::train  ? "train"
                     : own[i] == DataSplit::test ? "test"
                                                 : "validation";
  }
  Splits moved;
  for (auto& [split, paths] : splits) {
    const bool is_train = split == "train";
    std::erase_if(paths, [&](const std::string& path) {
      const auto found = proper.find(path);
      if (found == proper.end() || (found->second == "train") == is_train) return false;
      moved[found->second].push_back(path);
      return true;
    });
  }
  for (const auto& [split, paths] : moved) {
    Names& target = splits[split];
    std::set<std::string> present(target.begin(), target.end());
    std::ranges::copy_if(paths, std::back_inserter(target),
                         [&](const std::string& path) { return present.insert(path).second; });
  }
}

Splits splits_by_name(const Files& files, LeftOut& left_out) {
  Splits splits;
  const std::string digits = "[0-9][0-9][0-9][0-9][0-9]";
  for (const std::string& path : files.find({fmt::format("data/*-{0}-of-{0}*.*", digits)})) {
    const std::string name = fs::path(path).filename();
    splits[name.substr(0, name.find('-'))].push_back(path);
  }
  const bool is_sharded = !splits.empty();
  if (splits.empty()) {
    splits = splits_by_keyword(files, {"**/@/*/**", "**/@~*/*/**", "**/*~@/*/**", "**/*~@~*/*/**"});
  }
  if (splits.empty()) splits = splits_by_keyword(files, {"**/@~*", "**/*~@~*"});
  const Names all = files.find({"**"});
  if (splits.empty()) splits["train"] = all;
  if (!is_sharded) settle_conflicts(splits, all);

  std::set<std::string> used;
  for (const auto& [split, paths] : splits) used.insert(paths.begin(), paths.end());
  for (const std::string& path : all) {
    if (!used.contains(path)) left_out.add("named as neither training nor held-out data", path);
  }
  return splits;
}

Names one_or_several(const json& patterns) {
  return patterns.is_array() ? patterns.get<Names>() : Names{patterns.get<std::string>()};
}

Splits splits_of(const json& listing, const json& config, LeftOut& left_out) {
  for (const auto& [key, value] : config.items()) {
    if (!is_listed(key, card_keys)) {
      refuse("its card sets {:?}, which is not implemented; save the data, and give --data_path",
             key);
    }
  }
  const Files files(listing, config.value("data_dir", ""));
  if (!config.contains("data_files")) return splits_by_name(files, left_out);
  const json& named = config["data_files"];
  if (!named.is_array() || named.at(0).is_string()) {
    return {{"train", files.find(one_or_several(named))}};
  }
  Splits splits;
  for (const json& entry : named) {
    splits[entry.at("split")] = files.find(one_or_several(entry.at("path")));
  }
  return splits;
}

json choose_config(const json& listing, const std::string& wanted) {
  const json card = listing.value("cardData", json());
  const bool has_configs = card.contains("configs") && !card["configs"].empty();
  const json configs = has_configs ? card["configs"] : json::array({json::object()});
  Names names;
  for (const json& config : configs) {
    const std::string& name = names.emplace_back(config.value("config_name", "default"));
    const bool is_default =
        configs.size() == 1 || name == "default" || config.value("default", false);
    if (wanted.empty() ? is_default : name == wanted) return config;
  }
  refuse("has no {}; give --dataset_config with one of {::?}",
         wanted.empty() ? "default config" : fmt::format("config {:?}", wanted),
         names | std::views::take(names_shown));
}

// The path without extensions: "en/part-07" for en/part-07.jsonl.gz.
std::string stem_of(const std::string& path) {
  fs::path stem = fs::path(path).replace_extension();
  return kind_of(path).compression.empty() ? stem : stem.replace_extension();
}

std::string series_of(const std::string& path) {
  std::string series = stem_of(path);
  std::erase_if(series, [](char c) { return c >= '0' && c <= '9'; });
  return series;
}

// A data set may hold notes or copies beside its data. So this keeps the files of the commonest
// format, compressed or not, and the further shards of their series in any format.
Names in_main_format(const Names& paths, LeftOut& left_out) {
  std::map<Format, size_t> counts;  // in the order that settles a tie
  for (const std::string& path : paths) ++counts[kind_of(path).format];
  const Format main =
      std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
  std::set<std::string> stems;
  std::set<std::string> series;
  for (const std::string& path : paths) {
    if (kind_of(path).format != main) continue;
    if (kind_of(path).is_readable()) stems.insert(stem_of(path));
    series.insert(series_of(path));
  }
  Names kept;
  for (const std::string& path : paths) {
    const FileKind kind = kind_of(path);
    const bool is_main = kind.format == main && kind.is_readable();
    if (!is_main && (stems.contains(stem_of(path)) || !series.contains(series_of(path)))) {
      left_out.add("of another format than the split's other files", path);
    } else if (kind.is_readable()) {
      kept.push_back(path);
    } else {
      refuse(
          "{} is in a format that is not read; save the data as Parquet or JSON Lines, and give "
          "--data_path",
          path);
    }
  }
  return kept;
}

}  // namespace

Names files_of_split(std::string_view listing, const SplitRequest& request, LeftOut& left_out) try {
  const json described = json::parse(listing);
  Splits splits = splits_of(described, choose_config(described, request.config), left_out);
  std::erase_if(splits, [](const auto& split) { return split.second.empty(); });
  if (splits.empty()) {
    refuse("has no data files, and loading scripts are not run; use another data set or revision");
  }
  Names paths;
  for (const std::string& name : pieces<std::string>(request.split, '+')) {
    const auto split = splits.find(std::string(trim(name)));
    if (split == splits.end()) {
      refuse("has no split {:?}; give --{} with one of {::?}", name, request.setting,
             splits | std::views::keys | std::views::take(names_shown));
    }
    std::ranges::copy(in_main_format(split->second, left_out), std::back_inserter(paths));
  }
  return paths;
} catch (const json::exception& error) {
  refuse("its card or list of files is malformed ({}); save the data, and give --data_path",
         error.what());
}

}  // namespace xlaunch
