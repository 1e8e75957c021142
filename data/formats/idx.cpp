// IDX, the format of MNIST and Fashion-MNIST, plain or gzipped: two zero bytes, a type, the number of
// dimensions, a big-endian u32 for each, then the values.
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <regex>

#include "data/formats/format.h"
#include "kernels/error.h"

namespace conmatch {
namespace {

constexpr double kMostBytes = 0x1p36;

bool is_idx_file(const std::string& name, const std::string& split, const std::string& kind) {
  return name.find("idx") != name.npos &&
         std::regex_match(name, std::regex(split + "-" + kind + R"([-.]idx\d-ubyte(\.gz)?)"));
}

Path find_file(const Path& folder, const std::string& split, const std::string& kind) {
  std::vector<Path> files;  // torchvision keeps a file both packed and unpacked
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (is_idx_file(entry.path().filename().string(), split, kind)) files.push_back(entry.path());
  }
  require(!files.empty(),
          (folder / text(split, "-", kind, kind == "images" ? "-idx3" : "-idx1", "-ubyte")).string(),
          " (or .gz) is missing");
  return std::ranges::min(files);
}

struct Idx {
  std::vector<int> sizes;
  std::vector<uint8_t> values;
};

Idx read_idx(const Path& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  require(file != nullptr, "cannot read ", path.string(), ": ", std::strerror(errno));
  require(file_size(path) > 0, path.string(), " is empty");
  // Reads in pieces, so that a header cannot make us allocate more than the file holds.
  const auto read_up_to = [&](size_t count) {
    std::vector<uint8_t> bytes;
    for (size_t got = 1; got > 0 && bytes.size() < count;) {
      const size_t before = bytes.size();
      bytes.resize(std::min(count, before + (1 << 24)));
      got = gzfread(&bytes[before], 1, bytes.size() - before, file.get());
      bytes.resize(before + got);
    }
    int status = Z_OK;
    gzerror(file.get(), &status);
    require(status == Z_OK, path.string(), status == Z_BUF_ERROR ? " is truncated" : " is damaged",
            ": it does not unpack");
    return bytes;
  };
  // Asking for a spare byte makes zlib go on to the end of the stream, and verify it.
  const auto read = [&](size_t count, const char* part, size_t spare = 0) {
    std::vector<uint8_t> bytes = read_up_to(count + spare);
    require(bytes.size() <= count, path.string(), " holds more data than its header counts");
    require(bytes.size() == count, path.string(), " is truncated: ", bytes.size(), " of the ", count,
            " bytes of its ", part, " are there");
    return bytes;
  };

  const auto magic = read(4, "header");
  require(magic[0] == 0 && magic[1] == 0 && magic[3] > 0, path.string(), " is not an IDX file");
  require(magic[2] == 8, path.string(), " does not hold unsigned bytes, the only IDX type supported");
  Idx idx;
  double count = 1;
  for (int dimension = 0; dimension < magic[3]; ++dimension) {
    uint32_t size = 0;
    for (const uint8_t byte : read(4, "header")) size = size << 8 | byte;
    count *= size;
    require(size > 0, path.string(), " is empty: its header counts nothing");
    require(size <= INT32_MAX && count <= kMostBytes, path.string(),
            " claims to hold more than 64 GiB, the limit");
    idx.sizes.push_back(static_cast<int>(size));
  }
  idx.values = read(static_cast<size_t>(count), "data", 1);
  return idx;
}

ImageSet read_split(const Path& folder, const std::string& split) {
  const Path image_file = find_file(folder, split, "images"), label_file = find_file(folder, split, "labels");
  Idx images = read_idx(image_file);
  const Idx labels = read_idx(label_file);
  std::vector<int>& sizes = images.sizes;
  if (sizes.size() == 3) sizes.push_back(1);
  require(sizes.size() == 4 && (sizes[3] == 1 || sizes[3] == 3), image_file.string(),
          " does not hold images: expected the dimensions N x H x W or N x H x W x 3");
  require(std::min(sizes[1], sizes[2]) >= kSmallestSide && std::max(sizes[1], sizes[2]) <= kLargestSide,
          image_file.string(), " holds images of ", sizes[1], "x", sizes[2], "; sides must be ",
          kSmallestSide, " to ", kLargestSide);
  require(labels.sizes.size() == 1 && labels.sizes[0] == sizes[0], label_file.string(), " holds ",
          labels.values.size(), " labels for ", sizes[0], " images");
  return {
      sizes[1], sizes[2], sizes[3], std::move(images.values), {labels.values.begin(), labels.values.end()}};
}

Dataset read_folder(const Path& folder) {
  Dataset data{{}, read_split(folder, "train"), read_split(folder, "t10k")};
  const int last = std::max(std::ranges::max(data.train.labels), std::ranges::max(data.test.labels));
  for (int label = 0; label <= last; ++label) data.classes.push_back(std::to_string(label));
  return data;
}

}  // namespace

extern const DataFormat kIdx{
    [](const std::string& name) { return is_idx_file(name, "(train|t10k)", "(images|labels)"); },
    read_folder};

}  // namespace conmatch
