// One large address range maps an empty file, and allocations are mapped over it. Touching a page past the
// end of a file raises SIGBUS whatever its protection, so the gaps stay guards while a single call opens or
// closes the whole range.
#include "tests/emulator/device/global_memory.h"

#include <cstdint>
#include <map>

#include "tests/emulator/device/limits.h"
#include "tests/emulator/device/pages.h"
#include "tests/emulator/device/poison.h"

namespace conmatch::emulator {
namespace {

constexpr size_t kRange = size_t{1} << 40;
constexpr size_t kGap = 64 * kKiB;
constexpr size_t kAlignment = 16;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

struct Allocation {
  size_t bytes;
  std::byte* pages;
  size_t mapped_bytes;
};

struct Heap {
  int empty_file = memfd_create("device guard", MFD_CLOEXEC);
  // A protection key opens and closes memory with one instruction, where mprotect visits every allocation.
  // It is -1 on processors that have none.
  int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  size_t used = kGap;
  size_t live_bytes = 0;
  std::map<const std::byte*, Allocation> live;
};

std::byte* range = nullptr;
bool range_is_open = false;

// Never destroyed, since static objects may free their memory at exit.
Heap& heap() {
  static Heap& heap = *new Heap;
  return heap;
}

// The offset in the file equals that in the range, which lets the system merge neighbouring gaps.
std::byte* map_guard(std::byte* at, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_NORESERVE | (at != nullptr ? MAP_FIXED : 0);
  void* guard = mmap(at, bytes, PROT_NONE, flags, heap().empty_file, at - range);
  if (guard == MAP_FAILED) die("cannot reserve %zu bytes of addresses", bytes);
  return static_cast<std::byte*>(guard);
}

// Opens or closes at least these pages.
void set_access(std::byte* pages, size_t bytes, bool open) {
  const int status = heap().key >= 0 ? pkey_set(heap().key, open ? 0 : PKEY_DISABLE_ACCESS)
                                     : mprotect(pages, bytes, open ? kReadWrite : PROT_NONE);
  if (status != 0) die("cannot change the protection of device memory");
}

void set_range_access(bool open) {
  if (range != nullptr) set_access(range, heap().used, open);
  range_is_open = open;
}

}  // namespace

void* allocate_device(size_t bytes) {
  Heap& state = heap();
  if (range == nullptr) range = map_guard(nullptr, kRange);
  watch_for_faults();
  if (bytes > kGlobalMemory - state.live_bytes) return nullptr;
  const size_t mapped_bytes = round_up(bytes, page_size());
  if (state.used + mapped_bytes + kGap > kRange) return nullptr;

  std::byte* pages = range + state.used;
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE;
  if (mmap(pages, mapped_bytes, kReadWrite, kFlags, -1, 0) == MAP_FAILED) return nullptr;
  poison(pages, mapped_bytes);
  if (state.key >= 0) pkey_mprotect(pages, mapped_bytes, kReadWrite, state.key);
  set_access(pages, mapped_bytes, false);

  std::byte* begin = pages + mapped_bytes - round_up(bytes, kAlignment);
  state.live[begin] = {bytes, pages, mapped_bytes};
  state.live_bytes += bytes;
  state.used += mapped_bytes + kGap;
  return begin;
}

size_t device_bytes_left() { return kGlobalMemory - heap().live_bytes; }

bool free_device(void* pointer) {
  const auto found = heap().live.find(static_cast<std::byte*>(pointer));
  if (found == heap().live.end()) return false;
  const std::byte* begin = found->first;
  const auto [bytes, pages, mapped_bytes] = found->second;

  // Guards work page by page. A stray write nearer than that shows only as damaged poison.
  set_access(pages, mapped_bytes, true);
  if (!is_poison(pages, begin) || !is_poison(begin + bytes, pages + mapped_bytes)) {
    die("something wrote just outside an allocation of %zu bytes", bytes);
  }
  set_access(pages, mapped_bytes, false);

  map_guard(pages, mapped_bytes);
  heap().live_bytes -= bytes;
  heap().live.erase(found);
  return true;
}

bool in_device_range(const void* address) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(range);
  return range != nullptr && offset < kRange;
}

bool is_allocated(const void* begin, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(begin);
  auto found = heap().live.upper_bound(first);
  if (found == heap().live.begin()) return false;
  --found;
  const size_t size = found->second.bytes;
  return bytes <= size && static_cast<size_t>(first - found->first) <= size - bytes;
}

DeviceAccess::DeviceAccess() {
  watch_for_faults();
  set_range_access(true);
}

DeviceAccess::~DeviceAccess() { set_range_access(false); }

bool DeviceAccess::is_open() { return range_is_open; }

}  // namespace conmatch::emulator
