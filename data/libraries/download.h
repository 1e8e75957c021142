// Downloads that resume and are verified, through libcurl and libmd.
#pragma once

#include <functional>

#include "engine/files.h"

namespace conmatch {

// In bytes. `total` is 0 while it is unknown.
using DownloadProgress = std::function<void(int64_t done, int64_t total)>;

// Makes `path` the file with that MD5, unless it is so already. The bytes collect in `path`.partial, from
// which a later call continues.
void download(const std::string& url, const Path& path, const std::string& md5,
              const DownloadProgress& progress);

}  // namespace conmatch
