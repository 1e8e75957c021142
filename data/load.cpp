#include "data/load.h"

#include <algorithm>
#include <unordered_set>

#include "data/benchmarks.h"
#include "data/formats/format.h"
#include "data/images/cache.h"
#include "data/images/labels.h"
#include "data/images/names.h"
#include "data/images/source.h"
#include "kernels/error.h"

namespace conmatch {
namespace {

template <class T>
void extend(std::vector<T>& all, const std::vector<T>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

Dataset decode_test_set(Source source, ResizeSpec spec) {
  const Path path = source.path;
  Dataset data = std::move(source).decode(spec);
  require(data.test.size() > 0, "no labeled images at ", path.string(), about_skipped(data.skipped));
  return data;
}

void take_test_set(Dataset& data, Dataset other) {
  ClassNumbers number(data.classes);
  const std::vector<int> known = match_classes(other.classes, data.classes);
  for (int& label : other.test.labels)
    label = known[label] >= 0 ? known[label] : number(other.classes[label]);
  data.test = std::move(other.test);
  extend(data.skipped, other.skipped);
}

// One lies in the other, or they are files of one folder.
bool overlap(const Path& a, const Path& b) {
  const auto folder = [](const Path& path) {
    return ((is_directory(path) ? canonical(path) : canonical(path).parent_path()) / "").string();
  };
  return folder(a).starts_with(folder(b)) || folder(b).starts_with(folder(a));
}

// A benchmark's images have no paths, so where it overlaps the data, they are told apart by their pixels.
ImageSet not_among(const ImageSet& known, const ImageSet& more) {
  std::unordered_set<uint64_t> have;
  for (int i = 0; i < known.size(); ++i) have.insert(hash_of(pixels_of(known, i)));
  std::vector<int> fresh;
  for (int i = 0; i < more.size(); ++i) {
    if (!have.contains(hash_of(pixels_of(more, i)))) fresh.push_back(i);
  }
  return more.subset(fresh);
}

ImageSet read_unlabeled(Dataset& data, const DataRequest& request, const ResizeSpec& spec,
                        const ListRules& rules) {
  const Path source = locate_data(request.unlabeled);
  if (auto images = read_benchmark_images(source)) {
    ImageSet more = resize_all(std::move(*images), cache_name(source, "all"), spec);
    std::ranges::fill(more.labels, -1);
    if (request.given != nullptr || !overlap(locate_data(request.data), source)) return more;
    // A publisher's test images come only when the user names their file, and then are wanted.
    return not_among(data.train, request.holdout > 0 ? not_among(data.test, more) : more);
  }
  Listing files = list_images(source, rules);
  FileIds identity;
  std::unordered_set<uint64_t> have;
  const auto is_new = [&](const std::string& path) {
    return !path.empty() && have.insert(identity(path)).second;
  };
  for (const ImageSet* set : {&data.train, &data.test}) std::ranges::for_each(set->paths, is_new);
  for (const Skipped& file : data.skipped) is_new(file.path);
  const size_t known = std::erase_if(files.train, [&](const Entry& entry) { return !is_new(entry.path); });
  std::erase_if(files.skipped, [&](const Skipped& file) { return !is_new(file.path); });

  Dataset more;
  more.skipped = files.skipped;
  more.train = read_files(files.train, cache_name(source, known > 0 ? "rest" : "all"), spec, more);
  require(more.train.size() + known > 0, "no images at ", source.string(), about_skipped(more.skipped));
  extend(data.skipped, more.skipped);
  return more.train;
}

void keep_first_unlabeled(Dataset& data, const DataRequest& request, int given) {
  const int count = request.unlabeled_count;
  std::vector<int> kept;
  int unlabeled = 0;
  for (int i = 0; i < data.train.size(); ++i) {
    if (data.train.labels[i] >= 0 || unlabeled++ < count) kept.push_back(i);
  }
  require<UsageError>(unlabeled >= count || !request.unlabeled.empty(), "unlabeled_count is ", count,
                      unlabeled > 0 ? text(" and the data has ", unlabeled, " unlabeled images") : "",
                      ", so --unlabeled must say where those images are");
  require(unlabeled >= count, "unlabeled_count is ", count, ", but --unlabeled has ", given, " images",
          unlabeled > given ? text(" and the data ", unlabeled - given) : "");
  data.train = data.train.subset(kept);
}

void require_a_list_for(const ListOptions& options, bool has_list) {
  const bool is_given = !options.path_column.empty() || !options.label_column.empty() ||
                        !options.image_folder.empty() || options.no_label.has_value();
  require<UsageError>(has_list || !is_given, "--path-column, --label-column, --image-folder and --no-label ",
                      "concern a CSV list, and none is given");
}

// Returns advice if a folder without classes holds a list, as Kaggle's downloads do.
std::string about_lists_in(const Path& folder) {
  std::vector<Path> lists;
  std::error_code ignored;
  for (const Path& file : std::filesystem::directory_iterator(folder, ignored)) {
    if (has_list_name(file) && casefold(file.extension().string()) != ".txt") lists.push_back(file);
  }
  const auto rank = [](const Path& list) { return std::pair(split_named_in(list.stem().string()), list); };
  return lists.empty()
             ? ""
             : text("; to use a list, name it, such as ", std::ranges::min(lists, {}, rank).string());
}

// The first `known` classes are a benchmark's, which it may list without having images of them.
void check_classes(const Dataset& data, const Path& path, size_t known) {
  std::vector<bool> taught(data.classes.size());
  for (const int label : data.train.labels) {
    if (label >= 0) taught[label] = true;
  }
  const auto first = std::ranges::find(taught, true);
  require(first != taught.end(), "no data at ", path.string(),
          ": expected a folder of images for each class, a CSV list with labels, or a benchmark's files "
          "(`conmatch suggest --html` labels a folder without classes, for --add-labels)",
          about_lists_in(path), about_skipped(data.skipped));
  for (int i = 0; i < data.test.size(); ++i) {
    const size_t label = data.test.labels[i];
    require(label < known || taught[label], "the test set has the class '", data.classes[label], "'",
            data.test.paths[i].empty() ? "" : text(" (", data.test.paths[i], ")"),
            ", but the training set has not");
  }
  require(data.classes.size() >= 2, path.string(), ": there is only one class, '", data.classes[0], "'",
          about_lists_in(path), about_skipped(data.skipped));
}

ListRules rules_for(const DataRequest& request) {
  const int version = request.resize.decoding.version;
  return {.options = request.list,
          .version = version,
          .takes_flat_folder = version > 1 && !request.add_labels.empty()};
}

Source open_data(const DataRequest& request, const ListRules& rules) {
  return request.given != nullptr ? Source(*request.given) : Source(request.data, request.extra, rules);
}

}  // namespace

Dataset load_data(const DataRequest& request) {
  require<UsageError>(request.holdout == 0 || request.test.empty(),
                      "--holdout makes a test set, so it cannot go with --test");
  ListRules rules = rules_for(request);
  Source source = open_data(request, rules);
  require_a_list_for(request.list, source.is_list() || has_list_name(request.test) ||
                                       has_list_name(request.unlabeled) || !request.add_labels.empty());
  // The options describe the data's own list. Further lists may be like it, or like those that we write.
  if (source.is_list()) {
    rules.columns_are_hints = true;
    rules.options.image_folder.clear();
  }
  rules.classes = source.class_names();
  const Path path = source.path;
  const size_t known = source.benchmark ? source.benchmark->classes.size() : 0;
  require<UsageError>(request.holdout == 0 ||
                          (source.benchmark ? source.benchmark->test.size() == 0 : source.files.test.empty()),
                      "--holdout makes a test set, but ", path.string(), " has one already");
  std::optional<Source> test;
  if (!request.test.empty()) {
    test.emplace(request.test, false, rules).keep_test_set();
    const bool had_labels = !source.class_names().empty();
    source.exclude_test_files(*test);
    require(!had_labels || !source.class_names().empty() || !request.add_labels.empty(),
            "every labeled image of ", path.string(),
            " is also in the test set, so none is left to train on");
  }

  ResizeSpec spec = request.resize;
  Dataset data = std::move(source).decode(spec);
  if (!request.published_folds) data.folds.clear();
  if (test) take_test_set(data, decode_test_set(std::move(*test), spec));
  const bool has_classes = !data.classes.empty();
  if (request.holdout > 0 && has_classes) hold_out(data, request.holdout);

  const int own = data.train.size();
  if (!request.unlabeled.empty()) data.train.append(read_unlabeled(data, request, spec, rules));
  if (request.unlabeled_count > 0) keep_first_unlabeled(data, request, data.train.size() - own);
  std::istringstream lists(request.add_labels.string());
  for (std::string list; std::getline(lists, list);) add_labels(data, list, spec, rules);
  if (!has_classes && !data.classes.empty() && rules.version > 1) {
    data.added.clear();  // The lists' labels are then the data's own.
    if (request.holdout > 0) hold_out(data, request.holdout);
  }
  check_classes(data, path, known);
  if (known == 0) sort_classes(data);
  if (known > 0 && rules.classes == numbered_classes(static_cast<int>(known)) && rules.version > 1) {
    drop_empty_classes(data);
    check_classes(data, path, known);
  }
  return data;
}

int count_images(const DataRequest& request) {
  const ListRules rules = rules_for(request);
  const auto count_in = [&](const Source& source) {
    const int in_benchmark =
        source.benchmark ? source.benchmark->train.size() + source.benchmark->test.size() : 0;
    return in_benchmark + std::ssize(source.files.train) + std::ssize(source.files.test);
  };
  const auto count_unlabeled = [&](const Path& path) -> ptrdiff_t {
    if (request.unlabeled_count > 0) return request.unlabeled_count;
    const std::optional<ImageSet> images = read_benchmark_images(locate_data(path));
    return images ? images->size() : std::ssize(list_images(path, rules).train);
  };
  const MessageHandler quiet([](const Message&) {});
  ptrdiff_t count = 0;
  try {
    count += count_in(open_data(request, rules));
    if (!request.unlabeled.empty()) count += count_unlabeled(request.unlabeled);
    if (!request.test.empty()) count += count_in(Source(request.test, request.extra, rules));
  } catch (const Error&) {
    return static_cast<int>(count);  // Loading reports what is wrong.
  }
  return static_cast<int>(count);
}

std::vector<int> match_classes(const std::vector<std::string>& names,
                               const std::vector<std::string>& classes) {
  const KnownClasses known(classes);
  std::vector<std::string> all = classes;
  ClassNumbers number(all);
  std::vector<int> numbers;
  numbers.reserve(names.size());
  for (const std::string& name : names) numbers.push_back(number(known.find(name).value_or("")));
  return numbers;
}

void warn_of_skipped(const Dataset& data) {
  for (const Skipped& file : data.skipped) warn("skipped ", file.path, ": ", file.reason);
}

Dataset load_test_set(const Path& source, const ResizeSpec& spec, const ListOptions& list,
                      const std::vector<std::string>& classes) {
  Source opened(source, false, {.options = list, .classes = classes});
  require_a_list_for(list, opened.is_list());
  opened.keep_test_set();
  return decode_test_set(std::move(opened), spec);
}

Dataset load_images(const std::vector<Path>& sources, const ResizeSpec& spec, const ListOptions& list,
                    bool finds_pixel_range) {
  require_a_list_for(list, std::ranges::any_of(sources, has_list_name));
  Dataset data;
  std::vector<Entry> entries;
  std::string name;
  for (const Path& source : sources) {
    require(exists(source) || is_symlink(source), "no images at ", source.string(),
            ": there is no such file or folder");
    const Listing files = list_images(source, {list});
    extend(entries, files.train);
    extend(data.skipped, files.skipped);
    name += cache_name(source, "all");
  }
  data.train = read_files(entries, name, spec, data, {.finds_pixel_range = finds_pixel_range});
  require(data.train.size() > 0, "no readable image at ", sources.at(0).string(),
          sources.size() > 1 ? " or the other paths" : "", about_skipped(data.skipped));
  return data;
}

ImageSet load_given_images(const GivenData& given, const ResizeSpec& spec, bool finds_pixel_range) {
  const std::string name = cache_name("the given images", "all");
  if (given.array) return resize_all(given.array->train, name, spec);
  Dataset data;
  ImageSet images = read_files(given.list, name, spec, data, {.finds_pixel_range = finds_pixel_range});
  refuse_skipped(data);
  return images;
}

void refuse_skipped(const Dataset& data) {
  if (data.skipped.empty()) return;
  fail("cannot read ", data.skipped[0].path, ": ", data.skipped[0].reason,
       data.skipped.size() > 1 ? text("; nor ", data.skipped.size() - 1, " more") : "");
}

}  // namespace conmatch
