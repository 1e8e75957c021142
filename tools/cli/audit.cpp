// `conmatch audit`
#include "ssl/transfer/audit.h"

#include <fmt/core.h>

#include "data/csv.h"
#include "tools/cli/list_output.h"
#include "tools/cli/open_model.h"
#include "tools/cli/printing.h"
#include "tools/labeling/page.h"

namespace conmatch {
namespace {

// The training images, and then the test images. An image without a file gets a name in place of its path.
struct AuditedImages {
  ImageSet all;
  int training;
  bool has_files;

  explicit AuditedImages(const Dataset& data) : all(data.train), training(data.train.size()) {
    all.append(data.test);
    has_files = std::ranges::none_of(all.paths, &std::string::empty);
    for (int i = 0; i < all.size(); ++i) {
      if (all.paths[i].empty()) all.paths[i] = text(split_of(i), " image ", i < training ? i : i - training);
    }
  }
  const char* split_of(int i) const { return i < training ? "train" : "test"; }
  std::string cell(const ListOutput& output, int i) const {
    return has_files ? output.cell_for(all.paths[i]) : csv_text(all.paths[i]);
  }
};

std::string list_of_duplicates(const ListOutput& output, const AuditedImages& images,
                               const std::vector<NearDuplicate>& pairs) {
  std::string lines = "path,split,other_path,other_split,similarity\n";
  for (const auto& [first, second, similarity] : pairs) {
    lines += fmt::format("{},{},{},{},{:.4f}\n", images.cell(output, first), images.split_of(first),
                         images.cell(output, second), images.split_of(second), similarity);
  }
  return lines;
}

void print_duplicates(const AuditedImages& images, const std::vector<NearDuplicate>& pairs) {
  constexpr size_t kShown = 5;
  const auto is_across = [&](const NearDuplicate& pair) {
    return pair.first < images.training && pair.second >= images.training;
  };
  print_status("{} pairs of near-duplicates, {} of them across training and test{}\n", pairs.size(),
               std::ranges::count_if(pairs, is_across),
               pairs.size() > kShown ? "; --duplicates FILE lists all" : "");
  for (size_t i = 0; i < std::min(kShown, pairs.size()); ++i)
    print_status("  {} and {}\n", images.all.paths[pairs[i].first], images.all.paths[pairs[i].second]);
}

}  // namespace

int audit_command(const AuditRequest& request) {
  const ListOutput output("--csv", request.csv, ListOutput::kForCorrecting);
  const ListOutput duplicates("--duplicates", request.duplicates, ListOutput::kForCorrecting);
  const LabelingPage page(request.html, request.count);
  require_different_files("--csv and --duplicates", request.csv, request.duplicates);
  require_different_files("--csv and --html", request.csv, request.html);
  require_different_files("--duplicates and --html", request.duplicates, request.html);
  const OpenModel model(request.model, OpenModel::kBackbone);
  const Dataset data = model.data_to_audit(request.data);
  page.require_not_input();
  const AuditedImages images(data);
  require<UsageError>(images.has_files || request.html.empty(),
                      "--html corrects image files, and this data has none; use --csv");

  Device& device = model.predictor.classifier().device;
  const HostMatrix features = model.predictor.embed(images.all);
  std::vector<Suspect> suspects =
      judge_labels(device, features, images.all.labels, static_cast<int>(data.classes.size()));
  PageContent content{
      .classes = data.classes, .decoding = data.decoding, .is_audit = true, .training = images.training};
  content.duplicates = find_near_duplicates(device, features, images.all);

  // Correcting a test set by a model's advice flatters that model, so its rows stand apart.
  std::ranges::stable_partition(suspects, [&](const Suspect& each) { return each.row < images.training; });
  std::string lines = "path,label,suggested,score\n";
  for (const auto& [row, suggested, score] : suspects) {
    const int label = images.all.labels[row];
    lines += fmt::format("{},{},{},{:.6f}\n", images.cell(output, row), csv_text(data.classes[label]),
                         csv_text(data.classes[suggested]), score);
    if (suggested != label) content.items.push_back({row, suggested, score});
  }
  const size_t doubted = content.items.size();
  content.items.resize(std::min<size_t>(doubted, request.count));
  page.write(images.all, content);
  if (request.html.empty() || !request.csv.empty()) output.write(lines);
  if (!request.duplicates.empty())
    duplicates.write(list_of_duplicates(duplicates, images, content.duplicates));

  print_where(text("judged ", suspects.size(), " labels"), model.predictor.classifier());
  print_status("for {} of them, another class is likelier\n", doubted);
  print_duplicates(images, content.duplicates);
  return 0;
}

}  // namespace conmatch
