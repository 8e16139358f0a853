#include "runtime/formats/manifest.h"

#include <nlohmann/json.hpp>

#include "env/base/file.h"
#include "env/base/json.h"
#include "env/base/text.h"
#include "env/base/version.h"
#include "runtime/formats/digest.h"
#include "runtime/formats/output_folder.h"

namespace xlaunch {

namespace {

constexpr int format_version = 2;
constexpr size_t manifest_limit_bytes = size_t{256} << 20;

void require(bool condition, const char* what) {
  if (!condition) fail("invalid {}", what);
}

// Small enough that no arithmetic on a slice overflows.
int64_t size_from(const Json& json, int64_t least, int64_t most = int64_t{1} << 40) {
  require(json.is_number_integer() && json >= least && json <= most, "size");
  return json;
}

Json to_json(const ManifestFile& file) {
  Json slices = Json::array();
  for (const Slice& slice : file.slices) {
    slices.push_back({slice.name, slice.offset, slice.block_columns, slice.whole_columns,
                      slice.first, slice.count});
  }
  return {{"name", file.name}, {"bytes", file.bytes}, {"xxh3", file.checksum}, {"slices", slices}};
}

ManifestFile file_from(const Json& json) {
  ManifestFile file{json.at("name"), json.at("bytes"), json.at("xxh3")};
  const fs::path folder = fs::path(file.name).parent_path();
  require(!fs::path(file.name).filename().string().starts_with('.') &&
              (folder.empty() || folder == named_templates_folder),
          "file name");
  for (const Json& slice : json.at("slices")) {
    const int64_t whole_columns = size_from(slice.at(3), 1);
    file.slices.push_back({slice.at(0), size_from(slice.at(1), 0),
                           size_from(slice.at(2), 1, whole_columns), whole_columns,
                           size_from(slice.at(4), 0), size_from(slice.at(5), 0)});
    const Slice& added = file.slices.back();
    require((added.first + added.count) / added.block_columns <= (int64_t{1} << 61) / whole_columns,
            "size");
  }
  return file;
}

TypedTensor tensor_from(const Json& json) {
  const auto dtype = dtype_named(json.at("dtype").get<std::string>());
  require(dtype.has_value(), "dtype");
  TypedTensor typed{{json.at("name")}, *dtype};
  for (const Json& size : json.at("shape")) {
    typed.tensor.shape.push_back(
        size_from(size, 1, (int64_t{1} << 40) / element_count(typed.tensor.shape)));
  }
  typed.tensor.transposed = json.value("transposed", false);
  require(!typed.tensor.transposed || typed.tensor.shape.size() >= 2, "shape");
  typed.tensor.stored_as = json.value("stored_as", std::vector<std::string>());
  if (const int64_t pieces = std::ssize(typed.tensor.stored_as); pieces > 1) {
    const Shape& shape = typed.tensor.shape;
    require(shape.size() >= 2 && element_count(shape) / shape.back() % pieces == 0, "stored_as");
  }
  return typed;
}

Manifest manifest_from(const Json& json) {
  Manifest manifest{.step = size_from(json.at("step"), 0),
                    .has_coded_moments = json.value("format_version", 1) == format_version,
                    .learner_state = json.at("learner").dump(),
                    .driver_state = json.at("driver").dump(),
                    .time = json.value("time", 0.0)};
  for (const Json& tensor : json.at("tensors")) manifest.tensors.push_back(tensor_from(tensor));
  for (const Json& file : json.at("files")) manifest.files.push_back(file_from(file));
  return manifest;
}

Json read_checked(const fs::path& folder) {
  for (const char* name : {manifest_file, manifest_checksum_file}) {
    if (!fs::exists(folder / name)) {
      throw DamagedCheckpoint(folder, fmt::format("it has no {}", name));
    }
  }
  try {
    const std::string text = read_file(folder / manifest_file, manifest_limit_bytes);
    if (Digest().append(text).checksum() != trim(read_file(folder / manifest_checksum_file, 64))) {
      fail("{} does not match its checksum", manifest_file);
    }
    return parse_json(text, manifest_file);
  } catch (const std::runtime_error& error) {
    throw DamagedCheckpoint(folder, error.what());
  }
}

}  // namespace

DamagedCheckpoint::DamagedCheckpoint(const fs::path& folder, std::string_view cause)
    : Refusal(
          fmt::format("{}: is not a whole checkpoint ({}); name another", folder.string(), cause)),
      cause_(cause) {}

std::string ManifestFile::serialize() const {
  return to_json(*this).dump();
}

ManifestFile ManifestFile::parse(const std::string& text) {
  return file_from(Json::parse(text));
}

Manifest Manifest::read(const fs::path& folder) {
  const Json json = read_checked(folder);
  if (json.contains("format_version") && json["format_version"] != 1 &&
      json["format_version"] != format_version) {
    refuse("{}: has format version {} where this xlaunch reads up to {}; upgrade xlaunch",
           folder.string(), json["format_version"].dump(), format_version);
  }
  try {
    return manifest_from(json);
  } catch (const std::exception& error) {
    throw DamagedCheckpoint(folder, fmt::format("{}: {}", manifest_file, error.what()));
  }
}

Manifest Manifest::parse(const std::string& text) {
  return manifest_from(Json::parse(text));
}

std::string Manifest::serialize() const {
  Json json{{"format_version", has_coded_moments ? format_version : 1},
            {"xlaunch_version", version()},
            {"step", step},
            {"learner", Json::parse(learner_state)},
            {"driver", Json::parse(driver_state)},
            {"tensors", Json::array()},
            {"files", Json::array()}};
  for (const auto& [tensor, dtype] : tensors) {
    json["tensors"].push_back(
        {{"name", tensor.name}, {"shape", tensor.shape}, {"dtype", name_of(dtype)}});
    if (tensor.transposed) json["tensors"].back()["transposed"] = true;
    if (!tensor.stored_as.empty()) json["tensors"].back()["stored_as"] = tensor.stored_as;
  }
  for (const ManifestFile& file : files) json["files"].push_back(to_json(file));
  if (time > 0) json["time"] = time;
  return json.dump();
}

void Manifest::write(const fs::path& folder) const {
  const std::string text = serialize() + "\n";
  write_file_atomically(folder / manifest_file, text);
  write_file_atomically(folder / manifest_checksum_file, Digest().append(text).checksum() + "\n");
}

bool is_checkpoint(const fs::path& folder) {
  // Other tools have a manifest.json too.
  return is_there(folder / manifest_checksum_file);
}

}  // namespace xlaunch
