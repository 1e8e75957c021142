// `conmatch suggest`
#include <fmt/core.h>

#include <unordered_set>

#include "data/csv.h"
#include "data/images/list.h"
#include "tools/cli/list_output.h"
#include "tools/cli/open_model.h"
#include "tools/cli/printing.h"
#include "tools/labeling/choice.h"

namespace conmatch {
namespace {

// Returns the rows of the lists that have a label, and adds their classes.
std::vector<Entry> labels_so_far(const std::vector<Path>& lists, std::vector<std::string>& classes) {
  std::vector<Entry> labeled;
  for (const Path& list : lists) {
    std::vector<Entry> rows = read_list(list, Labels::kRead, {.classes = classes});
    std::erase_if(rows, [](const Entry& row) { return row.label.empty(); });
    ClassNumbers number(classes);
    for (const Entry& row : rows) number(labeled.emplace_back(row).label);
  }
  return labeled;
}

std::vector<bool> among_listed(const ImageSet& images, const std::vector<Entry>& listed) {
  FileIds file_id;
  std::unordered_set<uint64_t> listed_files;
  for (const Entry& row : listed) listed_files.insert(file_id(row.path));
  std::vector<bool> is_listed(images.size());
  for (int i = 0; i < images.size(); ++i) is_listed[i] = listed_files.contains(file_id(images.paths[i]));
  return is_listed;
}

}  // namespace

int suggest_command(const SuggestRequest& request) {
  const ListOutput output("--csv", request.csv, ListOutput::kForCorrecting);
  const LabelingPage page(request.html, request.count);
  require_different_files("--csv and --html", request.csv, request.html);
  const OpenModel model(request.model, OpenModel::kBackbone);
  const Predictor& predictor = model.predictor;
  PageContent content{.classes = predictor.classes(), .decoding = predictor.resize_spec().decoding};
  const std::vector<Entry> listed = labels_so_far(request.lists, content.classes);
  const ImageSet images = model.images_at(request.sources, [&] {
    output.require_not_input();
    page.require_not_input();
  });
  const std::optional<Reference> reference = model.reference();
  content.items = choose_to_label(predictor, reference, images, among_listed(images, listed), request.count,
                                  request.seed);

  std::string lines = "path,label,confidence\n";
  for (const auto& [image, guess, score] : content.items) {
    lines += output.cell_for(images.paths[image]);
    lines += guess < 0 ? ",,\n" : fmt::format(",{},{:.6f}\n", csv_text(content.classes[guess]), score);
  }
  page.write(images, content);
  if (request.html.empty() || !request.csv.empty()) output.write(lines);

  print_where(text("chose ", content.items.size(), " of ", images.size(), " images"), predictor.classifier());
  if (std::ssize(content.items) < request.count)
    print_status("The other images have labels already, or are copies.\n");
  if (content.items.empty()) return 0;
  if (request.html.empty()) {
    print_status("{} the labels, and pass the list to a new run with --add-labels.\n",
                 predictor.classes().empty() ? "Fill in" : "Correct");
  } else {
    print_status("Open {} in a browser, and pass the list that it saves to train with --add-labels.\n",
                 request.html.string());
  }
  return 0;
}

}  // namespace conmatch
