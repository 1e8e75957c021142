#include "data/images/cache_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>
#include "kernels/interrupt.h"

namespace conmatch {
namespace {

// Two bytes of a file serve as locks: one that a writer holds alone, and one that all share who have it
// mapped.
constexpr off_t kWriting = 0, kMapped = 1;

constexpr time_t kDay = 86400, kLongestUnused = 30 * kDay;
constexpr size_t kMaxFiles = 64, kMaxBytes = size_t{16} << 30;

bool try_lock(int descriptor, off_t byte, short kind) {
  struct flock lock {};
  lock.l_type = kind;
  lock.l_whence = SEEK_SET;
  lock.l_start = byte;
  lock.l_len = 1;
  return fcntl(descriptor, F_OFD_SETLK, &lock) == 0;
}

// Returns an empty path if the variable is not set.
Path folder_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

// Removes the least recently used files first. A file in use stays, because over NFS its readers would crash.
void remove_stale(const Path& folder) {
  struct Kept {
    time_t unused;
    size_t bytes;
    Path path;
  };
  std::vector<Kept> files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (struct stat s{}; entry.path().extension() == ".images" && stat(entry.path().c_str(), &s) == 0)
      files.push_back({time(nullptr) - s.st_mtime, static_cast<size_t>(s.st_size), entry.path()});
  }
  std::ranges::sort(files, {}, &Kept::unused);
  size_t count = 0, bytes = 0;
  for (const Kept& file : files) {
    ++count;
    bytes += file.bytes;
    if (count <= kMaxFiles && file.unused <= (bytes > kMaxBytes ? kDay : kLongestUnused)) continue;
    const int descriptor = open(file.path.c_str(), O_RDWR | O_CLOEXEC);
    if (descriptor < 0) continue;
    if (try_lock(descriptor, kWriting, F_WRLCK) && try_lock(descriptor, kMapped, F_WRLCK))
      unlink(file.path.c_str());
    close(descriptor);
  }
}

}  // namespace

std::shared_ptr<CacheFile> CacheFile::named(const std::string& name) {
  Path folder = folder_in("XDG_CACHE_HOME");
  if (folder.empty()) {
    require<CacheError>(!folder_in("HOME").empty(), "neither XDG_CACHE_HOME nor HOME is set");
    folder = folder_in("HOME") / ".cache";
  }
  const Path path = folder / "conmatch" / "images" / (name + ".images");
  std::error_code error;
  create_directories(path.parent_path(), error);
  require<CacheError>(!error, "cannot write ", path.parent_path().string(), ": ", error.message());

  // It is opened anew each time, since it may have been removed meanwhile.
  for (int attempt = 1;; ++attempt) {
    auto file = std::make_shared<CacheFile>(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), path);
    const bool locked = try_lock(file->descriptor_, kWriting, F_WRLCK);
    file->check(locked || errno == EAGAIN || errno == EACCES);
    if (struct stat s{}; locked && fstat(file->descriptor_, &s) == 0 && s.st_nlink > 0) {
      file->persistent_ = true;
      file->alone_ = try_lock(file->descriptor_, kMapped, F_WRLCK);
      futimens(file->descriptor_, nullptr);
      return file;
    }
    if (attempt == 500)
      post_message({Message::kInfo, "waiting for another process to finish " + path.string()});
    InterruptCheck::run();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

std::shared_ptr<CacheFile> CacheFile::temporary() {
  const Path folder = folder_in("TMPDIR").empty() ? "/tmp" : folder_in("TMPDIR");
  std::string path = folder / "conmatch-XXXXXX";
  auto file = std::make_shared<CacheFile>(mkostemp(path.data(), O_CLOEXEC), folder);
  unlink(path.c_str());
  return file;
}

std::shared_ptr<CacheFile> CacheFile::in_memory() {
  return std::make_shared<CacheFile>(memfd_create("conmatch", MFD_CLOEXEC), "images to memory");
}

CacheFile::CacheFile(int descriptor, Path path) : descriptor_(descriptor), path_(std::move(path)) {
  check(descriptor >= 0);
}

CacheFile::~CacheFile() {
  if (mapped_ > 0) munmap(mapping_, mapped_);
  close(descriptor_);
}

void CacheFile::check(bool done) const {
  if (!done) fail<CacheError>("cannot write ", path_.string(), ": ", std::strerror(errno));
}

size_t CacheFile::size() const {
  struct stat s {};
  check(fstat(descriptor_, &s) == 0);
  return s.st_size;
}

void CacheFile::make_room(size_t bytes) const {
  if (persistent_) remove_stale(path_.parent_path());
  struct statvfs disk {};
  if (fstatvfs(descriptor_, &disk) != 0 || disk.f_blocks == 0) return;  // The file system does not tell.
  const size_t free = disk.f_bavail * disk.f_frsize;
  require<CacheError>(bytes <= free, "cannot write ", path_.string(), ": the images need ", (bytes >> 20) + 1,
                      " MiB, and ", free >> 20, " are free");
}

void CacheFile::write(size_t offset, const uint8_t* bytes, size_t count) {
  written_ = true;
  for (size_t done = 0; done < count;) {
    const ssize_t more = pwrite(descriptor_, bytes + done, count - done, static_cast<off_t>(offset + done));
    check(more > 0);
    done += more;
  }
}

void CacheFile::truncate(size_t bytes) const {
  if (bytes < size()) check(ftruncate(descriptor_, static_cast<off_t>(bytes)) == 0);
}

const uint8_t* CacheFile::map() {
  if (mapped_ > 0) munmap(mapping_, mapped_);
  mapped_ = 0;
  if (const size_t bytes = size(); bytes > 0) {
    mapping_ = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor_, 0);
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    mapped_ = bytes;
  }
  return static_cast<const uint8_t*>(mapping_);
}

void CacheFile::share() {
  if (!persistent_) return;
  if (written_) check(fdatasync(descriptor_) == 0);  // NFS tells of a full disk only now
  check(try_lock(descriptor_, kMapped, F_RDLCK) && try_lock(descriptor_, kWriting, F_UNLCK));
}

}  // namespace conmatch
