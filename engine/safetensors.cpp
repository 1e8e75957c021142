#include "engine/safetensors.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

namespace conmatch {
namespace {

static_assert(std::endian::native == std::endian::little);

using nlohmann::json;

constexpr std::array<std::string_view, 5> kTypeNames{"F32", "BF16", "I32", "I64", "U8"};  // in DType's order
constexpr uint64_t kLongestHeader = 16 << 20;
constexpr int kDeepestHeader = 8;

Array parse_array(const std::string& name, const json& entry, std::span<const std::byte> data) {
  const std::string type = entry.at("dtype");
  const auto* known = std::ranges::find(kTypeNames, type);
  require(known != kTypeNames.end(), "'", name, "' has the unsupported type ", type);
  Array array{static_cast<DType>(known - kTypeNames.begin()), {}, {}};
  double bytes = static_cast<double>(size_of(array.type));  // a double cannot overflow
  for (const uint64_t size : entry.at("shape")) {
    require(size <= INT32_MAX, "'", name, "' has an impossible shape");
    array.shape.push_back(static_cast<int>(size));
    bytes *= static_cast<double>(size);
  }
  const uint64_t begin = entry.at("data_offsets").at(0), end = entry.at("data_offsets").at(1);
  require(begin <= end && static_cast<double>(end - begin) == bytes, "the size of '", name,
          "' does not fit its shape");
  require(end <= data.size(), "it is truncated: '", name, "' reaches past the end");
  const auto contents = data.subspan(begin, end - begin);
  array.bytes.assign(contents.begin(), contents.end());
  return array;
}

Safetensors parse(std::string_view file) {
  uint64_t length = 0;
  require(file.size() >= sizeof length, "it is empty or truncated");
  memcpy(&length, file.data(), sizeof length);
  file.remove_prefix(sizeof length);
  require(length <= kLongestHeader, "it does not start with a header of at most ", kLongestHeader >> 20,
          " MiB");
  require(length <= file.size(), "it is truncated inside its header");
  const json header = json::parse(file.substr(0, length), [](int depth, json::parse_event_t, json&) {
    require(depth <= kDeepestHeader, "its header is nested too deeply");
    return true;
  });
  Safetensors result;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      entry.get_to(result.metadata);
    } else {
      result.arrays[name] = parse_array(name, entry, std::as_bytes(std::span(file.substr(length))));
    }
  }
  return result;
}

}  // namespace

Safetensors Safetensors::read(const Path& path) {
  const std::string file = read_file(path);
  try {
    return parse(file);
  } catch (const std::exception& error) {
    fail(path.string(), " is not a valid safetensors file: ", error.what());
  }
}

std::string Safetensors::serialize() const {
  json header{{"__metadata__", metadata}};
  std::string data;
  for (const size_t width : {8, 4, 2, 1}) {  // widest first keeps every array aligned
    for (const auto& [name, array] : arrays) {
      if (size_of(array.type) != width) continue;
      header[name] = {{"dtype", kTypeNames[static_cast<int>(array.type)]},
                      {"shape", std::vector<int>(array.shape)},
                      {"data_offsets", {data.size(), data.size() + array.bytes.size()}}};
      data.append(reinterpret_cast<const char*>(array.bytes.data()), array.bytes.size());
    }
  }
  std::string padded = header.dump();
  padded.resize((padded.size() + 7) / 8 * 8, ' ');
  const uint64_t length = padded.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + padded + data;
}

}  // namespace conmatch
