// The files that hold decoded images, and how processes share them.
#pragma once

#include <cstdint>
#include <memory>

#include "engine/files.h"
#include "kernels/error.h"

namespace conmatch {

// Trouble with the file, not with an image.
struct CacheError : Error {
  using Error::Error;
};

// It is written with system calls and only read through its mapping, so a full disk is an error, not a
// signal.
class CacheFile {
 public:
  // In the user's cache, once no other process is writing it.
  static std::shared_ptr<CacheFile> named(const std::string& name);
  // These two are gone when the process ends.
  static std::shared_ptr<CacheFile> temporary();
  static std::shared_ptr<CacheFile> in_memory();

  CacheFile(int descriptor, Path path);
  ~CacheFile();
  CacheFile(const CacheFile&) = delete;
  CacheFile& operator=(const CacheFile&) = delete;

  size_t size() const;
  // Nobody else has it mapped. Otherwise it may only grow.
  bool is_ours_alone() const { return alone_; }
  // Removes stale files of the cache, and throws if so many more bytes still do not fit.
  void make_room(size_t bytes) const;
  void write(size_t offset, const uint8_t* bytes, size_t count);
  void truncate(size_t bytes) const;
  // All of it. An earlier mapping ends.
  const uint8_t* map();
  // Ends the writing, and lets the next process in.
  void share();

 private:
  void check(bool done) const;

  int descriptor_;
  Path path_;
  bool lasting_ = false, alone_ = true, written_ = false;
  void* mapping_ = nullptr;
  size_t mapped_ = 0;
};

}  // namespace conmatch
