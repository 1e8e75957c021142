// A cache file is a row of equal records in no order, each with its own checksum. So there is no index to
// keep true: after a kill or any damage, the sound records are used and the others made again.
#include "data/images/cache.h"

#include <atomic>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "data/images/cache_file.h"
#include "data/images/progress_bar.h"
#include "kernels/scope_exit.h"
#include "kernels/thread_pool.h"

namespace conmatch {
namespace {

constexpr size_t kFewestCached = 100, kNone = SIZE_MAX;

// In the file, the pixels follow this header.
struct Record {
  uint64_t checksum;  // This covers all that follows it.
  uint64_t cache_key, flags;
};

class Filler {
 public:
  Filler(std::shared_ptr<CacheFile> file, size_t item_bytes, const std::vector<uint64_t>& cache_keys)
      : file_(std::move(file)),
        cache_keys_(cache_keys),
        stride_(sizeof(Record) + item_bytes),
        slots_(cache_keys.size(), kNone),
        failures_(cache_keys.size()) {
    for (size_t i = 0; i < cache_keys.size(); ++i) first_with_.emplace(cache_keys[i], i);
  }

  CachedItems run(const MakeItem& make) {
    find_sound();
    if (file_->is_ours_alone()) close_gaps();
    return complete([&] { append_missing(make); });
  }

  CachedItems run(const BatchedCache& cache, const MakeBatch& make) {
    find_sound();
    return complete([&] { append_batches(cache, make); });
  }

 private:
  CachedItems complete(const std::function<void()>& append_all) {
    slots_before_ = held_.size();
    try {
      append_all();
      file_->share();
    } catch (const CacheError&) {
      file_->truncate(slots_before_ * stride_);  // A full disk gets its room back.
      throw;
    }
    base_ = file_->map();
    CachedItems items{{}, {}, {}, file_};
    for (const uint64_t cache_key : cache_keys_) {
      const size_t i = first_with_[cache_key], slot = slots_[i];
      items.bytes.push_back(slot == kNone ? nullptr : base_ + slot * stride_ + sizeof(Record));
      items.flags.push_back(slot == kNone ? 0 : record_at(slot).flags);
      items.failures.push_back(failures_[i]);
    }
    return items;
  }

  uint64_t checksum_of(const uint8_t* record) const {
    return hash_of({reinterpret_cast<const char*>(record) + sizeof(Record::checksum),
                    stride_ - sizeof(Record::checksum)});
  }

  Record record_at(size_t slot) const {
    Record record{};
    memcpy(&record, base_ + slot * stride_, sizeof record);
    return record;
  }

  void find_sound() {
    base_ = file_->map();
    held_.assign(file_->size() / stride_, kNone);
    ProgressBar progress("checking", held_.size());
    cpu::parallel(static_cast<int>(held_.size()), [&](size_t slot) {
      const Record record = record_at(slot);
      const auto wanted = first_with_.find(record.cache_key);
      if (wanted != first_with_.end() && record.checksum == checksum_of(base_ + slot * stride_))
        held_[slot] = wanted->second;
      progress.tick();
    });
    for (size_t slot = 0; slot < held_.size(); ++slot) {
      size_t& i = held_[slot];
      if (i != kNone && slots_[i] != kNone) i = kNone;  // A kill can leave a record twice.
      if (i != kNone) slots_[i] = slot;
    }
  }

  // The last records move into the places of those that are no longer wanted.
  void close_gaps() {
    for (size_t slot = 0; slot < held_.size();) {
      if (held_[slot] != kNone) {
        ++slot;
        continue;
      }
      if (const size_t last = held_.back(); last != kNone) {
        file_->write(slot * stride_, base_ + slots_[last] * stride_, stride_);
        held_[slot] = last;
        slots_[last] = slot;
      }
      held_.pop_back();
    }
    file_->truncate(held_.size() * stride_);
  }

  // `to_come` is how many records are expected in all.
  void append(size_t i, const CacheItem& item, size_t to_come) {
    Record record{0, cache_keys_[i], item.flags};
    std::vector<uint8_t> bytes(stride_);
    memcpy(bytes.data(), &record, sizeof record);
    memcpy(bytes.data() + sizeof record, item.bytes.data(), stride_ - sizeof record);
    record.checksum = checksum_of(bytes.data());
    memcpy(bytes.data(), &record, sizeof record);

    const std::scoped_lock lock(writing_);  // Records are written in turn, so that the file has no holes.
    if (held_.size() == slots_before_) file_->make_room(to_come * stride_);
    file_->write(held_.size() * stride_, bytes.data(), stride_);
    slots_[i] = held_.size();
    held_.push_back(i);
  }

  // Returns false if there was too little memory, and there may be more with fewer items at once.
  bool try_to_append(size_t i, const MakeItem& make, int concurrent, size_t to_come) {
    try {
      append(i, make(i, concurrent), to_come);
    } catch (const CacheError&) {
      throw;
    } catch (const Error& error) {
      failures_[i] = error.what();
    } catch (const std::bad_alloc& error) {
      if (concurrent > 1) return false;
      const auto* size = dynamic_cast<const ImageTooLarge*>(&error);
      failures_[i] = size == nullptr ? "there is too little memory to decode it"
                                     : text("decoding it needs about ", size->bytes >> 20,
                                            " MiB of memory, and ", size->bytes_free >> 20, " MiB are free");
    }
    return true;
  }

  std::vector<size_t> missing_items() {
    std::vector<size_t> missing;
    for (size_t i = 0; i < cache_keys_.size(); ++i) {
      if (slots_[i] == kNone && first_with_[cache_keys_[i]] == i) missing.push_back(i);
    }
    return missing;
  }

  void append_batches(const BatchedCache& cache, const MakeBatch& make) {
    const std::vector<size_t> missing = missing_items();
    ProgressBar progress(cache.doing, missing.size());
    for (size_t first = 0; first < missing.size(); first += cache.batch) {
      const auto indices = std::span(missing).subspan(first, std::min(cache.batch, missing.size() - first));
      const std::vector<uint8_t> made = make(indices);
      for (const uint8_t* bytes = made.data(); const size_t i : indices) {
        append(i, {{bytes, bytes + cache.item_bytes}}, missing.size());
        bytes += cache.item_bytes;
        progress.tick();
      }
    }
  }

  void append_missing(const MakeItem& make) {
    std::vector<size_t> missing = missing_items();
    const size_t to_come = missing.size();
    ProgressBar progress("decoding", to_come);
    for (int concurrent = threads(); !missing.empty(); concurrent /= 2) {
      std::atomic<size_t> next = 0;
      cpu::parallel(concurrent, [&](int) {
        const ScopeExit stop_the_others([&] { next = missing.size(); });
        for (size_t k = next++; k < missing.size(); k = next++) {
          if (!try_to_append(missing[k], make, concurrent, to_come)) continue;
          missing[k] = kNone;
          progress.tick();
        }
      });
      std::erase(missing, kNone);
    }
  }

  std::shared_ptr<CacheFile> file_;
  const std::vector<uint64_t>& cache_keys_;
  size_t stride_;
  std::unordered_map<uint64_t, size_t> first_with_;  // Images with one cache key share a record.
  std::vector<size_t> slots_, held_;                 // These map images to slots, and slots to images.
  std::vector<std::string> failures_;
  size_t slots_before_ = 0;  // The file had so many records before any was added.
  std::mutex writing_;
  const uint8_t* base_ = nullptr;
};

}  // namespace

CachedItems make_cached(const std::string& name, const ResizeSpec& spec,
                        const std::vector<uint64_t>& cache_keys, const MakeItem& make) {
  const size_t bytes = size_t{1} * spec.height * spec.width * spec.channels;
  if (cache_keys.size() < kFewestCached) return Filler(CacheFile::in_memory(), bytes, cache_keys).run(make);
  if (!spec.use_cache) return Filler(CacheFile::temporary(), bytes, cache_keys).run(make);
  const char* fit = spec.decoding.fit == ResizeMode::kCrop ? "" : name_of(spec.decoding.fit);
  const std::string file = text(std::hex, hash_of(text(name, decoder_version(), spec.decoding.version, fit)),
                                std::dec, "-", spec.height, "x", spec.width, "x", spec.channels);
  std::string trouble;
  try {
    return Filler(CacheFile::named(file), bytes, cache_keys).run(make);
  } catch (const CacheError& error) {
    trouble = error.what();
  }
  try {
    CachedItems items = Filler(CacheFile::temporary(), bytes, cache_keys).run(make);
    warn("the images are not cached: ", trouble);
    return items;
  } catch (const CacheError& error) {
    fail("no room for the decoded images: ", trouble, "; ", error.what(),
         "; set XDG_CACHE_HOME to a folder with room");
  }
}

CachedItems make_cached_in_batches(const BatchedCache& cache, const std::vector<uint64_t>& cache_keys,
                                   const MakeBatch& make) {
  try {
    const std::string file = text(std::hex, hash_of(cache.name), std::dec, "-", cache.item_bytes);
    if (!cache.name.empty())
      return Filler(CacheFile::named(file), cache.item_bytes, cache_keys).run(cache, make);
  } catch (const CacheError& error) {
    warn("the results of ", cache.doing, " are not cached: ", error.what());
  }
  return Filler(CacheFile::in_memory(), cache.item_bytes, cache_keys).run(cache, make);
}

}  // namespace conmatch
