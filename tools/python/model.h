// A trained model or a pretrained backbone, on its device. Calls from several threads take turns.
#pragma once

#include "tools/cli/open_model.h"
#include "tools/python/images.h"

namespace conmatch::python {

// Each table that is returned is a dict of columns.
class LoadedModel {
 public:
  // `settings` may have device, precision, size and the settings for reading files.
  LoadedModel(const Path& source, const PythonTable& settings, bool takes_backbone, nb::handle listener);
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;
  ~LoadedModel();

  std::vector<std::string> classes() const { return model_.value().predictor.classes(); }
  // Has `path` and `logits`, and `familiarity` if that is asked for and the model has a reference.
  nb::dict predict(const Images& images, bool with_familiarity, nb::handle listener);
  nb::object embed(const Images& images, nb::handle listener);
  // Returns the accuracy in percent, as `conmatch eval` does.
  double evaluate(const Path& source, nb::handle listener);
  // Has `index`, `path`, `guess` and `confidence`.
  nb::dict suggest(const Images& images, int count, int seed, nb::handle listener);
  // Has `index`, `path`, `label`, `suggested`, `score` and `duplicate_of`, and the data's `classes`.
  nb::dict audit(const Images& images, nb::handle listener);

 private:
  void run(nb::handle listener, const std::function<void(const Predictor&)>& work);
  ImageSet load(const Images& images);
  void choose_list_options(const Path& source);

  std::timed_mutex mutex_;
  std::optional<OpenModel> model_;
  std::optional<Reference> reference_;
  ListOptions list_;
};

}  // namespace conmatch::python
