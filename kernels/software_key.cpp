#include "kernels/software_key.h"

#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "kernels/cuda/versions.h"

namespace conmatch {
namespace {

// Returns the GNU build id in one of the program's segments of notes, in hexadecimal, or an empty string.
std::string build_id_in(const ElfW(Phdr) & segment, ElfW(Addr) base) {
  const size_t alignment = std::max<size_t>(segment.p_align, 4);
  const auto padded = [&](size_t bytes) { return (bytes + alignment - 1) / alignment * alignment; };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
  const auto* notes = reinterpret_cast<const unsigned char*>(base + segment.p_vaddr);
  ElfW(Nhdr) note{};
  for (size_t at = 0; at + sizeof note <= segment.p_memsz;) {
    std::memcpy(&note, notes + at, sizeof note);
    const unsigned char* owner = notes + at + sizeof note;
    const size_t content = padded(at + sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 && std::memcmp(owner, "GNU", 4) == 0) {
      std::string id;
      for (size_t i = 0; i < note.n_descsz; ++i) id += fmt::format("{:02x}", notes[content + i]);
      return id;
    }
    at = padded(content + note.n_descsz);
  }
  return {};
}

bool holds_this_code(const dl_phdr_info& object) {
  const ElfW(Addr) offset = reinterpret_cast<ElfW(Addr)>(&holds_this_code) - object.dlpi_addr;
  return std::ranges::any_of(std::span(object.dlpi_phdr, object.dlpi_phnum), [&](const auto& segment) {
    return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
  });
}

// Returns the linker's hash of the program or shared object that holds the engine, the GPU's code included.
std::string build_id() {
  const auto read_ours = [](dl_phdr_info* object, size_t, void* result) {
    if (!holds_this_code(*object)) return 0;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type != PT_NOTE) continue;
      *static_cast<std::string*>(result) += build_id_in(segment, object->dlpi_addr);
    }
    return 1;
  };
  std::string id;
  dl_iterate_phdr(read_ours, &id);
  return id;
}

}  // namespace

std::string software_key() { return cuda::software_versions() + " build " + build_id(); }

}  // namespace conmatch
