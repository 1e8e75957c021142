// `conmatch data inspect`
#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "data/images/cache.h"
#include "tools/cli/request.h"

namespace conmatch {
namespace {

using json = nlohmann::ordered_json;

struct Findings {
  std::vector<int> train, test;  // labeled images of each class
  int labeled = 0, unlabeled = 0;
  std::vector<std::pair<std::string, std::string>> duplicates;  // a training image, and a test image
};

std::string name_of_image(const ImageSet& set, const char* part, int i) {
  return set.paths[i].empty() ? text(part, " image ", i) : set.paths[i];
}

Findings examine(const Dataset& data) {
  Findings found;
  found.train = found.test = std::vector<int>(data.classes.size());
  for (const int label : data.train.labels) ++(label < 0 ? found.unlabeled : found.train[label]);
  for (const int label : data.test.labels) ++found.test[label];
  found.labeled = data.train.size() - found.unlabeled;

  std::unordered_map<uint64_t, int> first_with;
  for (int i = 0; i < data.train.size() && data.test.size() > 0; ++i)
    first_with.emplace(hash_of(pixels_of(data.train, i)), i);
  for (int i = 0; i < data.test.size(); ++i) {
    const auto twin = first_with.find(hash_of(pixels_of(data.test, i)));
    if (twin != first_with.end())
      found.duplicates.emplace_back(name_of_image(data.train, "train", twin->second),
                                    name_of_image(data.test, "test", i));
  }
  return found;
}

void print_json(const Dataset& data, const Findings& found) {
  const ImageSet& set = data.train;
  json out{{"classes", data.classes},
           {"train", found.labeled},
           {"test", data.test.size()},
           {"unlabeled", found.unlabeled},
           {"train_per_class", found.train},
           {"test_per_class", found.test},
           {"size", set.height == set.width ? json(set.height) : json{set.height, set.width}},
           {"channels", set.channels},
           {"duplicates", json::array()},
           {"skipped", json::array()}};
  for (const auto& [train, test] : found.duplicates)
    out["duplicates"].push_back({{"train", train}, {"test", test}});
  for (const Skipped& file : data.skipped)
    out["skipped"].push_back({{"path", file.path}, {"reason", file.reason}});
  fmt::print("{}\n", out.dump(-1, ' ', false, json::error_handler_t::replace));
}

void print_text(const Dataset& data, const Findings& found) {
  fmt::print("{} classes; {} labeled, {} unlabeled and {} test images of {}\n\n{:>8} {:>8}  class\n",
             data.classes.size(), found.labeled, found.unlabeled, data.test.size(), data.train.image_shape(),
             "train", "test");
  for (size_t c = 0; c < data.classes.size(); ++c)
    fmt::print("{:8} {:8}  {}\n", found.train[c], found.test[c], data.classes[c]);
  if (!found.duplicates.empty())
    fmt::print("\nTest images that are also in the training set: {}\n", found.duplicates.size());
  for (const auto& [train, test] : found.duplicates) fmt::print("  {} = {}\n", test, train);
  if (!data.skipped.empty()) fmt::print("\nSkipped: {}\n", data.skipped.size());
  for (const Skipped& file : data.skipped) fmt::print("  {}: {}\n", file.path, file.reason);
}

}  // namespace

int inspect_command(const InspectRequest& request) {
  Settings settings(request.settings);
  const Dataset data = load_data(requested_data(settings));
  (request.json ? print_json : print_text)(data, examine(data));
  return 0;
}

}  // namespace conmatch
