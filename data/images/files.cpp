#include "data/images/files.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "data/images/cache.h"
#include "data/images/deep.h"
#include "engine/output_file.h"
#include "kernels/error.h"

namespace conmatch {
namespace {

// These are the flags of a cached image.
constexpr uint64_t kWasResized = 1, kHasUnusedBands = 2;

CacheItem resized_item(DecodedImage image, const ResizeSpec& spec) {
  uint64_t flags = image.has_unused_bands ? kHasUnusedBands : 0;
  image = as_displayed(std::move(image));
  if (image.height != spec.height || image.width != spec.width) flags |= kWasResized;
  return {resize_image(std::move(image), spec.height, spec.width, spec.channels, spec.decoding.fit).pixels,
          flags};
}

// Deep images wait until their scale is known, and have cache files of their own, whose names hold it.
class FileReader {
 public:
  struct Result {
    uint64_t cache_key = 0;
    const uint8_t* pixels = nullptr;
    uint64_t flags = 0;
    std::string failure{};
  };
  std::vector<Result> results;
  std::vector<std::shared_ptr<const void>> owners;

  FileReader(const std::vector<Entry>& entries, std::string name, const ResizeSpec& spec)
      : entries_(entries), name_(std::move(name)), spec_(spec) {
    FileIds file_id;
    for (const Entry& entry : entries)
      results.push_back(entry.pixels.data != nullptr ? look_at(entry.pixels) : look_at(entry.path, file_id));
  }

  // Returns the indices of the deep images, which it leaves unread.
  std::vector<size_t> read_8_bit_images() {
    std::vector<size_t> indices(entries_.size());
    std::iota(indices.begin(), indices.end(), 0);
    const auto make = [&](DecodedImage image) { return resized_item(std::move(image), spec_); };
    keep(indices, decode(indices, name_, spec_, true, make));
    std::erase_if(indices, [&](size_t i) { return results[i].failure != kIsDeep; });
    for (const size_t i : indices) results[i].failure.clear();
    return indices;
  }

  void read_deep_images(const std::vector<size_t>& deep, const std::optional<PixelRange>& range) {
    const auto make = [&](DecodedImage image) {
      if (image.is_deep()) scale_to_8_bits(image, range);
      return resized_item(std::move(image), spec_);
    };
    keep(deep, decode(deep, text(name_, "deep ", range ? to_string(*range) : ""), spec_, false, make));
  }

  std::optional<PixelRange> find_range(const std::vector<size_t>& deep) {
    const auto make = [](const DecodedImage& image) {
      const ValueSummary summary = summarize_values(image);
      const auto* bytes = reinterpret_cast<const uint8_t*>(&summary);
      return CacheItem{{bytes, bytes + sizeof summary}};
    };
    const ResizeSpec row{
        .height = 1, .width = sizeof(ValueSummary), .channels = 1, .use_cache = spec_.use_cache};
    const CachedItems items = decode(deep, name_ + "values", row, false, make);
    std::vector<ValueSummary> summaries;
    std::map<std::pair<int, int>, std::string> first_of_type;
    for (size_t k = 0; k < deep.size(); ++k) {
      if (items.bytes[k] == nullptr) continue;
      ValueSummary& summary = summaries.emplace_back();
      memcpy(&summary, items.bytes[k], sizeof summary);
      const int bits = summary.sample_type == DecodedImage::kFloat ? 0 : summary.bits;
      first_of_type.try_emplace({summary.sample_type, bits}, entries_[deep[k]].path);
    }
    if (summaries.empty()) return std::nullopt;
    const PixelRange range = range_of(summaries);
    if (first_of_type.size() > 1) {
      warn(first_of_type.begin()->second, " and ", first_of_type.rbegin()->second,
           " have values of different types, and get the one scale ", to_string(range),
           "; --pixel-range sets it");
    }
    return range;
  }

 private:
  static Result look_at(const PixelView& pixels) {
    const uint64_t of_values = hash_of({reinterpret_cast<const char*>(pixels.data), pixels.bytes()});
    return {hash_of(text(of_values, " ", pixels.height, " ", pixels.width))};
  }

  // The cache key includes ctime, since copying can keep a file's size and mtime but never its ctime.
  static Result look_at(const std::string& path, FileIds& file_id) {
    Result result;
    struct stat s {};
    if (stat(path.c_str(), &s) != 0) {
      result.failure =
          errno == ENOENT ? "there is no such file" : text("it cannot be read: ", std::strerror(errno));
    } else if (!S_ISREG(s.st_mode)) {
      result.failure = "it is not a file";
    }
    const int64_t facts[]{static_cast<int64_t>(file_id(path)),
                          s.st_size,
                          s.st_mtim.tv_sec,
                          s.st_mtim.tv_nsec,
                          s.st_ctim.tv_sec,
                          s.st_ctim.tv_nsec};
    result.cache_key = hash_of({reinterpret_cast<const char*>(facts), sizeof facts});
    return result;
  }

  CachedItems decode(const std::vector<size_t>& indices, const std::string& name, const ResizeSpec& spec,
                     bool refuses_deep, const std::function<CacheItem(DecodedImage)>& make) const {
    std::vector<uint64_t> cache_keys;
    cache_keys.reserve(indices.size());
    for (const size_t i : indices) cache_keys.push_back(results[i].cache_key);
    return make_cached(name, spec, cache_keys, [&](size_t k, int concurrent) {
      const size_t i = indices[k];
      require(results[i].failure.empty(), results[i].failure);
      return make(entries_[i].decode({.version = spec.decoding.version,
                                      .target_side = std::max(spec.height, spec.width),
                                      .concurrent_images = concurrent,
                                      .refuses_deep = refuses_deep}));
    });
  }

  void keep(const std::vector<size_t>& indices, const CachedItems& items) {
    owners.push_back(items.owner);
    for (size_t k = 0; k < indices.size(); ++k) {
      Result& result = results[indices[k]];
      result = {result.cache_key, items.bytes[k], items.flags[k], items.failures[k]};
    }
  }

  const std::vector<Entry>& entries_;
  std::string name_;
  const ResizeSpec& spec_;
};

// Gives one warning, which names the first of the files that it concerns.
void warn_of(const std::vector<std::string>& paths, const std::string& words) {
  if (!paths.empty())
    warn(paths[0], paths.size() > 1 ? text(" (and ", paths.size() - 1, " more)") : "", words);
}

void warn_of_doubts(const std::vector<Entry>& entries, const FileReader& reader,
                    const std::vector<size_t>& deep, const Decoding& decoding) {
  std::vector<std::string> with_more_bands, deep_paths, other_paths;
  for (size_t i = 0; i < entries.size(); ++i) {
    if (reader.results[i].pixels == nullptr) continue;
    if ((reader.results[i].flags & kHasUnusedBands) != 0) with_more_bands.push_back(entries[i].path);
    (std::ranges::binary_search(deep, i) ? deep_paths : other_paths).push_back(entries[i].path);
  }
  warn_of(with_more_bands,
          " has bands or pages that are not used; only the first page's first three bands are, or its first "
          "band if it has fewer, and one that is marked as alpha");
  if (decoding.pixel_range) {
    warn_of(other_paths, text(" has 8 bits and is used as it is, while deep images are scaled from ",
                              to_string(*decoding.pixel_range), "; --pixel-range sets that scale"));
  } else if (decoding.version > 1) {
    warn_of(
        deep_paths,
        " has more than 8 bits, and the training images had not, so each image's own values decide between "
        "8, 12 and 16 bits; --pixel-range LOW:HIGH gives one scale");
  }
}

}  // namespace

DecodedImage Entry::decode(const DecodeOptions& options) const {
  if (pixels.data == nullptr) return decode_image(path, options);
  DecodedImage image(pixels.height, pixels.width, pixels.channels);
  memcpy(image.pixels.data(), pixels.data, pixels.bytes());
  return image;
}

ClassNumbers::ClassNumbers(std::vector<std::string>& classes) : classes_(classes) {
  for (int i = 0; i < std::ssize(classes); ++i) numbers_.emplace(classes[i], i);
}

int ClassNumbers::operator()(const std::string& name) {
  const auto [found, is_new] = numbers_.try_emplace(name, classes_.size());
  if (is_new) classes_.push_back(name);
  return found->second;
}

std::string cache_name(const Path& source, const char* part) {
  return text(real_path(source), "\n", part, "\n");
}

ImageSet read_files(const std::vector<Entry>& entries, const std::string& name, const ResizeSpec& spec,
                    Dataset& data, const ReadOptions& options) {
  FileReader reader(entries, name, spec);
  const std::vector<size_t> deep = reader.read_8_bit_images();
  data.decoding = spec.decoding;
  if (!deep.empty()) {
    std::optional<PixelRange>& range = data.decoding.pixel_range;
    if (!range && options.finds_pixel_range && spec.decoding.version > 1) range = reader.find_range(deep);
    reader.read_deep_images(deep, range);
  }
  warn_of_doubts(entries, reader, deep, data.decoding);

  ImageSet set(spec.height, spec.width, spec.channels, {}, {});
  set.owners = reader.owners;
  ClassNumbers number(data.classes);
  for (size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    const FileReader::Result& result = reader.results[i];
    // A file that is no image, such as an earlier list of answers, may be written again.
    if (result.failure != kNotAnImage) note_input(entry.path);
    if (result.pixels == nullptr) {
      data.skipped.push_back(
          {entry.path, result.failure + (entry.row > 0 ? text(" (row ", entry.row, ")") : "")});
      continue;
    }
    if (options.resized != nullptr && (result.flags & kWasResized) != 0) *options.resized = true;
    set.images.push_back(result.pixels);
    set.labels.push_back(number(entry.label));
    set.paths.push_back(entry.path);
  }
  return set;
}

ImageSet resize_all(ImageSet set, const std::string& name, const ResizeSpec& spec) {
  if (set.height == spec.height && set.width == spec.width && set.channels == spec.channels) return set;
  std::vector<uint64_t> cache_keys(set.size());
  for (int i = 0; i < set.size(); ++i) cache_keys[i] = hash_of(pixels_of(set, i));
  CachedItems items = make_cached(name + set.image_shape(), spec, cache_keys, [&](size_t i, int) {
    const Entry entry{.path = "", .pixels = {set.images[i], set.height, set.width, set.channels}};
    return resized_item(entry.decode({}), spec);
  });
  for (const std::string& failure : items.failures)
    require(failure.empty(), "cannot resize an image: ", failure);
  set.height = spec.height;
  set.width = spec.width;
  set.channels = spec.channels;
  set.images = std::move(items.bytes);
  set.owners = {items.owner};
  return set;
}

std::string about_skipped(const std::vector<Skipped>& skipped) {
  if (skipped.empty()) return "";
  return text("; skipped ", skipped[0].path, ": ", skipped[0].reason,
              skipped.size() > 1 ? text(", and ", skipped.size() - 1, " more") : "");
}

}  // namespace conmatch
