#include "data/images/source.h"

#include <algorithm>
#include <unordered_set>

#include "data/benchmarks.h"
#include "data/images/decoded_image.h"
#include "data/images/list.h"
#include "data/images/names.h"
#include "kernels/error.h"

namespace conmatch {
namespace {

constexpr int kLargestKept = 96;

// Returns whether images of this size are used without resizing, when no size is asked for.
bool keeps_size(int height, int width) {
  return std::min(height, width) >= kSmallestSide && std::max(height, width) <= kLargestKept;
}

// Returns the (height, width) that the first images share if it can be kept, and otherwise (0, 0).
std::pair<int, int> likely_size(const std::vector<Entry>& entries, int version) {
  constexpr int kSample = 32;
  std::pair size(0, 0);
  int seen = 0;
  for (auto entry = entries.begin(); entry != entries.end() && seen < kSample; ++entry) {
    try {
      std::error_code ignored;
      if (entry->pixels.data == nullptr && !std::filesystem::is_regular_file(entry->path, ignored)) continue;
      const DecodedImage image = entry->decode({.version = version, .target_side = kLargestKept});
      const bool is_turned = image.orientation >= 5 && image.orientation <= 8;
      const auto own =
          is_turned ? std::pair(image.width, image.height) : std::pair(image.height, image.width);
      if (!keeps_size(own.first, own.second) || (seen > 0 && own != size)) return {0, 0};
      ++seen;
      size = own;
    } catch (const Error&) {
      continue;  // The failure is reported later, when all files are decoded.
    } catch (const std::bad_alloc&) {
      continue;
    }
  }
  return size;
}

Dataset decode_files(const Path& path, const Listing& files, ResizeSpec& spec) {
  if (spec.channels == 0) spec.channels = 3;
  bool resized = false;
  const auto read = [&] {
    Dataset data;
    data.train = read_files(files.train, cache_name(path, "train"), spec, data,
                            {.finds_pixel_range = true, .resized = &resized});
    spec.decoding = data.decoding;
    data.test = read_files(files.test, cache_name(path, "test"), spec, data, {.resized = &resized});
    // These come last, since an error quotes the first, and a broken image explains more than a stray file.
    data.skipped.insert(data.skipped.end(), files.skipped.begin(), files.skipped.end());
    return data;
  };
  if (spec.height > 0) return read();
  std::tie(spec.height, spec.width) = likely_size(files.train, spec.decoding.version);
  if (spec.height > 0) {
    if (Dataset data = read(); !resized) return data;
  }
  spec.height = spec.default_side;
  spec.width = spec.default_side;
  return read();
}

}  // namespace

Source::Source(const Path& name, bool extra, const ListRules& rules)
    : path(locate_data(name)), benchmark(read_benchmark(path, extra, &is_idx)) {
  if (benchmark) return;
  files =
      is_directory(path) ? list_classes(path, rules) : Listing{read_list(path, Labels::kRead, rules), {}, {}};
}

Source::Source(const GivenData& given)
    : path("the given images"), benchmark(given.array), files{given.list, {}, {}} {}

std::vector<std::string> Source::class_names() const {
  return benchmark ? benchmark->classes : classes_of(files.train);
}

void Source::keep_test_set() {
  if (files.test.empty()) files.test = std::move(files.train);
  std::erase_if(files.test, [](const Entry& entry) { return entry.label.empty(); });
  files.train.clear();
  if (!benchmark) return;
  if (benchmark->test.size() == 0) {
    std::vector<int> labeled = choose_labeled(*benchmark, 0, 0);
    benchmark->test = benchmark->train.subset(labeled);
  }
  benchmark->train = benchmark->train.subset({});
  benchmark->folds.clear();
}

void Source::exclude_test_files(const Source& test) {
  if (benchmark) benchmark->test = benchmark->test.subset({});
  files.test.clear();
  FileIds file_id;
  std::unordered_set<uint64_t> taken;
  for (const Entry& entry : test.files.test) taken.insert(file_id(entry.path));
  std::erase_if(files.train, [&](const Entry& entry) { return taken.contains(file_id(entry.path)); });
  std::erase_if(files.skipped, [&](const Skipped& file) {
    std::error_code ignored;
    return equivalent(file.path, test.path, ignored);
  });
}

Dataset Source::decode(ResizeSpec& spec) && {
  if (!benchmark) return decode_files(path, files, spec);
  Dataset data = std::move(*benchmark);
  data.decoding = spec.decoding;
  if (spec.channels == 0) spec.channels = data.train.channels;
  if (spec.height == 0) {
    const bool kept = is_idx || keeps_size(data.train.height, data.train.width);
    spec.height = kept ? data.train.height : spec.default_side;
    spec.width = kept ? data.train.width : spec.default_side;
  }
  data.train = resize_all(std::move(data.train), cache_name(path, "train"), spec);
  data.test = resize_all(std::move(data.test), cache_name(path, "test"), spec);
  return data;
}

bool has_list_name(const Path& source) {
  const std::string ending = casefold(source.extension().string());
  return (ending == ".csv" || ending == ".tsv" || ending == ".txt") && !is_directory(source);
}

Listing list_images(const Path& source, const ListRules& rules) {
  if (is_directory(source)) return list_folder(source);
  if (has_list_name(source)) return {read_list(source, Labels::kIgnored, rules), {}, {}};
  return {{{source.string()}}, {}, {}};
}

}  // namespace conmatch
