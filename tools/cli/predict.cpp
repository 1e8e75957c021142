// `conmatch predict`
#include <fmt/core.h>

#include "data/csv.h"
#include "ssl/inference/reference.h"
#include "tools/cli/list_output.h"
#include "tools/cli/open_model.h"
#include "tools/cli/printing.h"

namespace conmatch {
namespace {

std::string list_of(const ListOutput& output, const ImageSet& images, const std::vector<std::string>& classes,
                    const Predictions& p, const std::vector<float>& familiarity) {
  std::string lines =
      p.confidence.empty() ? "path,label,confidence" : "path,label,confidence,learned_confidence";
  for (int c = 0; c < p.classes && !p.logits.empty(); ++c) lines += "," + csv_text("logit " + classes[c]);
  lines += familiarity.empty() ? "\n" : ",familiarity\n";
  for (size_t i = 0; i < p.guess.size(); ++i) {
    lines += fmt::format("{},{},{:.6f}", output.cell_for(images.paths[i]), csv_text(classes[p.guess[i]]),
                         p.probability[i]);
    if (!p.confidence.empty()) lines += fmt::format(",{:.6f}", 1 / (1 + std::exp(-p.confidence[i])));
    for (int c = 0; c < p.classes && !p.logits.empty(); ++c)
      lines += fmt::format(",{}", p.logits[i * p.classes + c]);
    if (!familiarity.empty()) lines += fmt::format(",{:.6f}", familiarity[i]);
    lines += "\n";
  }
  return lines;
}

}  // namespace

int predict_command(const PredictRequest& request) {
  const ListOutput output("--csv", request.csv, ListOutput::kReplaceable);
  const OpenModel model(request.model, OpenModel::kTrained);
  const Classifier classifier = model.predictor.classifier();
  // Programs take the logits to be the last columns, so those go without the familiarity.
  const std::optional<Reference> reference = request.logits ? std::nullopt : model.reference();
  const ImageSet images = model.images_at(request.sources, [&] { output.require_not_input(); });
  Predictions predictions =
      classifier.predict(images, {.logits = request.logits, .features = reference.has_value()});
  std::vector<float> familiarity;
  if (reference) {
    const HostMatrix features(classifier.network.feature_width(), std::move(predictions.features));
    familiarity = reference->familiarity(classifier.device, features);
  }
  output.write(list_of(output, images, model.predictor.classes(), predictions, familiarity));
  print_where(text("classified ", images.size(), " images"), classifier);
  return 0;
}

}  // namespace conmatch
