// Many machines have NVIDIA's libraries only where pip put them for PyTorch, in site-packages/nvidia/*/lib.
#include "kernels/cuda/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

namespace conmatch::cuda {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// A library loads its parts by name, and the loader does not look in a wheel for them. It does reuse a part
// that is already open, so the parts are opened first, by path. Each is listed after those that it needs.
struct Part {
  std::string_view library;
  std::string_view prefix;  // The names of the part's files, in the library's folder, start with this.
};
constexpr Part kParts[] = {
    {"libcublas.so", "libcublasLt.so"},       {"libcudnn_cnn.so", "libcudnn_graph.so"},
    {"libcudnn_cnn.so", "libcudnn_ops.so"},   {"libcudnn_cnn.so", "libcudnn_heuristic.so"},
    {"libcudnn_cnn.so", "libcudnn_engines_"}, {"libnvrtc.so", "libnvrtc-builtins.so"},
};

// The entries of a folder whose names start with `prefix`, sorted. A folder that cannot be read has none.
Paths entries_of(const fs::path& folder, std::string_view prefix = "") {
  Paths entries;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(prefix)) entries.push_back(entry.path());
  }
  std::sort(entries.begin(), entries.end());
  return entries;
}

// The folders in a variable such as PATH. Relative ones are left out, so that no code is loaded from
// wherever the program happens to be started.
Paths folders_in(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value != nullptr ? value : "");
  Paths folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (folder.starts_with('/')) folders.emplace_back(folder);
  }
  return folders;
}

// The folders under which Python may have a lib/python3.N, the active environment first.
Paths python_prefixes() {
  Paths prefixes;
  const auto add = [&](const Paths& more) { prefixes.insert(prefixes.end(), more.begin(), more.end()); };
  add(folders_in("VIRTUAL_ENV"));
  add(folders_in("CONDA_PREFIX"));
  add(folders_in("PYTHONUSERBASE"));
  for (const fs::path& home : folders_in("HOME")) prefixes.push_back(home / ".local");
  std::error_code ignored;
  for (const fs::path& bin : folders_in("PATH")) {
    if (!fs::exists(bin / "python3", ignored)) continue;
    prefixes.push_back(bin / "..");
    if (bin.filename() == "shims") add(entries_of(bin / "../versions"));  // This is pyenv's layout.
  }
  add({"/usr/local", "/usr"});
  return prefixes;
}

// Where pip has installed conmatch itself, the module lies in SITE/conmatch, and the programs one level
// lower.
Paths own_site() {
  Dl_info object{};
  dladdr(reinterpret_cast<void*>(&own_site), &object);
  std::error_code ignored;
  const bool is_module = object.dli_fname != nullptr && std::string_view(object.dli_fname).ends_with(".so");
  const fs::path folder =
      fs::canonical(is_module ? object.dli_fname : "/proc/self/exe", ignored).parent_path();
  const fs::path package = is_module ? folder : folder.parent_path();
  return fs::exists(package / "__init__.py", ignored) && !folder.empty() ? Paths{package.parent_path()}
                                                                         : Paths();
}

Paths other_sites() {
  Paths sites = folders_in("PYTHONPATH");
  for (const fs::path& prefix : python_prefixes()) {
    for (const char* lib : {"lib", "lib64"}) {
      for (const fs::path& python : entries_of(prefix / lib, "python3")) {
        sites.push_back(python / "site-packages");
        sites.push_back(python / "dist-packages");
      }
    }
  }
  return sites;
}

Paths wheel_folders(const Paths& sites) {
  Paths folders;
  for (const fs::path& site : sites) {
    for (const fs::path& wheel : entries_of(site / "nvidia")) folders.push_back(wheel / "lib");
  }
  return folders;
}

// A library stays open for the life of the process.
struct Library {
  void* handle = nullptr;
  std::string error;
};

Library open_file(const fs::path& file) {
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  return {handle, handle != nullptr ? "" : dlerror()};
}

// Opens the library from the first of these folders in which it works, unless `library` is open already.
Library search_in(const Paths& folders, const std::string& name, Library library = {}) {
  std::error_code ignored;
  for (const fs::path& folder : folders) {
    if (library.handle != nullptr) break;
    if (!fs::exists(folder / name, ignored)) continue;
    for (const Part& part : kParts) {
      if (!name.starts_with(part.library)) continue;
      for (const fs::path& file : entries_of(folder, part.prefix)) open_file(file);
    }
    library = open_file(folder / name);
  }
  return library;
}

// cuDNN's parts must be of the version of its shell, which PyTorch may have loaded from a wheel.
Paths folder_of_shell(const std::string& name) {
  if (!name.starts_with("libcudnn_")) return {};
  void* shell = dlopen(("libcudnn" + name.substr(name.find('.'))).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  char folder[PATH_MAX]{};
  return shell != nullptr && dlinfo(shell, RTLD_DI_ORIGIN, folder) == 0 ? Paths{folder} : Paths();
}

// In Python's process, PyTorch has to use whichever copy is loaded first, so the wheels beside ours go first.
Library search_for(const std::string& name) {
  Library library{dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD), ""};
  library = search_in(folder_of_shell(name), name, library);
  library = search_in(wheel_folders(own_site()), name, library);
  if (library.handle == nullptr) library = open_file(name);
  return library.handle != nullptr ? library : search_in(wheel_folders(other_sites()), name, library);
}

const Library& open_library(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, Library> libraries;
  const std::lock_guard lock(mutex);
  if (!libraries.contains(name)) libraries[name] = search_for(name);
  return libraries[name];
}

}  // namespace

void* find_symbol(const char* library, const char* name) {
  void* handle = open_library(library).handle;
  return handle != nullptr ? dlsym(handle, name) : nullptr;
}

std::string load_error(const char* library) { return open_library(library).error; }

}  // namespace conmatch::cuda
