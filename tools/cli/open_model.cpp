#include "tools/cli/open_model.h"

#include "data/hub.h"
#include "ssl/config/run_config.h"
#include "ssl/transfer/options.h"

namespace conmatch {
namespace {

ModelFile model_or_backbone(const ModelRequest& request) {
  const Path& source = request.path;
  if (!exists(source / kConfigFile)) {
    Pretrained weights = Pretrained::find(source);
    if (weights.classes.empty()) return std::move(weights).as_backbone(request.size);
  }
  ModelFile file = ModelFile::read(source);
  require<UsageError>(request.size == 0 || request.size == file.task.height, source.string(),
                      " was trained at a size of ", file.task.height,
                      "; --size is for a pretrained backbone");
  return file;
}

}  // namespace

ModelFile trained_model(const Path& source) {
  require(!is_hub_name(source), "there is no run or model at ", source.string(),
          "; a pretrained backbone has no classes until `conmatch train --init ", source.string(),
          "` gives it yours");
  return ModelFile::read(source);
}

OpenModel::OpenModel(const ModelRequest& request, Need need)
    : predictor(need == kTrained ? trained_model(request.path) : model_or_backbone(request), request.device,
                request.precision) {
  Settings reading(request.reading);
  list = requested_list_options(reading);
  if (const std::optional<PixelRange> range = requested_pixel_range(reading))
    predictor.set_pixel_range(*range);
}

ImageSet OpenModel::images_at(const std::vector<Path>& sources,
                              const std::function<void()>& check_outputs) const {
  for (const Path& source : sources) note_input(source);
  check_outputs();
  Dataset data = load_images(sources, predictor.resize_spec(), list, predictor.classes().empty());
  check_outputs();
  warn_of_skipped(data);
  return std::move(data.train);
}

Dataset OpenModel::data_to_audit(const Table& data, const GivenData* given) const {
  Settings settings(data);
  DataRequest request = requested_data(settings);
  request.resize = predictor.resize_spec();
  request.list = list;
  request.given = given;
  Dataset loaded = load_data(request);
  if (given != nullptr) refuse_skipped(loaded);
  warn_of_skipped(loaded);
  const int count = loaded.train.size() + loaded.test.size();
  require(count <= kMaxGraphImages, "an audit takes up to ", kMaxGraphImages, " images, and there are ",
          count);
  return loaded;
}

std::optional<Reference> OpenModel::reference() const {
  if (predictor.classes().empty()) return std::nullopt;
  return Reference::beside(predictor.path(), predictor.classifier());
}

}  // namespace conmatch
