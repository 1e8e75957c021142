// The commands that take a MODEL open it, and the images for it, in this way.
#pragma once

#include "ssl/inference/predictor.h"
#include "ssl/inference/reference.h"
#include "tools/cli/commands.h"

namespace conmatch {

struct OpenModel {
  enum Need { kTrained, kBackbone };

  Predictor predictor;
  ListOptions list;

  // With kBackbone, the model may also be pretrained weights as `--init` takes them.
  OpenModel(const ModelRequest& request, Need need);

  // Loads all images at these paths. `check_outputs` is called before and after, with the inputs noted.
  ImageSet images_at(const std::vector<Path>& sources, const std::function<void()>& check_outputs) const;
  // Loads the data that these settings name, or else the given images, for an audit.
  Dataset data_to_audit(const Table& data, const GivenData* given = nullptr) const;
  // Reads the reference that lies beside a trained model.
  std::optional<Reference> reference() const;
};

// Reads a model that conmatch has trained. For pretrained weights by name, the error says how to train one.
ModelFile trained_model(const Path& source);

}  // namespace conmatch
