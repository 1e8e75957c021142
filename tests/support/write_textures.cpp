// conmatch-textures FOLDER TRAIN TEST SIDE CHANNELS: writes the data set of textures.h as IDX files.
#include <iostream>

#include "tests/support/textures.h"

namespace {

using namespace conmatch;

std::string idx(const std::vector<int>& sizes, const auto& values) {
  std::string bytes{0, 0, 8, static_cast<char>(sizes.size())};
  for (const int size : sizes) {
    for (int shift = 24; shift >= 0; shift -= 8) bytes.push_back(static_cast<char>(size >> shift));
  }
  return bytes.append(values.begin(), values.end());
}

void write(const Path& folder, const std::string& split, const ImageSet& set) {
  std::vector<int> sizes{set.size(), set.height, set.width};
  if (set.channels > 1) sizes.push_back(set.channels);
  write_file(folder / (split + "-images-idx3-ubyte"),
             idx(sizes, std::span(set.images[0], set.size() * set.image_bytes())));
  write_file(folder / (split + "-labels-idx1-ubyte"), idx({set.size()}, set.labels));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 6) throw std::invalid_argument("usage: conmatch-textures FOLDER TRAIN TEST SIDE CHANNELS");
  const Dataset data =
      make_texture_dataset(std::stoi(argv[2]), std::stoi(argv[3]), std::stoi(argv[4]), std::stoi(argv[5]));
  std::filesystem::create_directories(argv[1]);
  write(argv[1], "train", data.train);
  write(argv[1], "t10k", data.test);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
