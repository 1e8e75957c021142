#include "ssl/model_file.h"

#include <nlohmann/json.hpp>

namespace conmatch {
namespace {

using nlohmann::json;

// A model with whitening has format 2, so that a version that would ignore the whitening refuses it.
constexpr int kFormat = 2;

// The side of square images; otherwise height and width.
json size_of_images(const ImageSet& set) {
  return set.height == set.width ? json(set.height) : json{set.height, set.width};
}

State state_of(const ParameterGroup& parameters, const Augmenter& augmenter) {
  State state = parameters.averaged();
  if (augmenter.whitening) augmenter.whitening->register_in(state);
  return state;
}

}  // namespace

void write_model(const Path& path, const Learner& learner, const Dataset& data) {
  const Augmenter& augmenter = learner.augmenter();
  json description{{"format", augmenter.whitening ? kFormat : 1},
                   {"model", learner.model_name()},
                   {"classes", data.classes},
                   {"size", size_of_images(data.train)},
                   {"channels", data.train.channels},
                   {"mean", augmenter.normalization.mean},
                   {"std", augmenter.normalization.deviation}};
  if (augmenter.whitening) description["whitening"] = learner.whitening();
  Safetensors file{state_of(learner.parameters(), augmenter).save(),
                   {{"conmatch", description.dump(-1, ' ', false, json::error_handler_t::replace)}}};

  // PyTorch's batch norm counts its updates, and a strict load wants the count.
  const int64_t steps = learner.steps_done();
  const auto bytes = std::as_bytes(std::span(&steps, 1));
  Arrays counters;
  for (const auto& [name, array] : file.arrays) {
    if (!name.ends_with(".running_mean")) continue;
    counters[name.substr(0, name.rfind('.')) + ".num_batches_tracked"] = {
        DType::kI64, {}, {bytes.begin(), bytes.end()}};
  }
  file.arrays.merge(counters);
  write_file(path, file.serialize());
}

Evaluation evaluate_model(const Path& path, Device& device, DType precision, const Dataset& data) {
  const Safetensors file = Safetensors::read(path);
  ParameterGroup parameters(device, {});
  std::unique_ptr<Network> network;
  Augmenter augmenter{{}, precision, false};
  try {
    require(file.metadata.contains("conmatch"), "it is not a model that conmatch wrote");
    const json description = json::parse(file.metadata.at("conmatch"));
    const int format = description.at("format");
    require(format <= kFormat, "it has format ", format, ", and this version reads up to ", kFormat);
    const int channels = description.at("channels");
    require(channels == data.test.channels && description.at("size") == size_of_images(data.test),
            "it takes images of size ", description.at("size"), " with ", channels,
            " channels, and the data's are ", data.test.image_shape());
    require(description.at("classes").size() == data.classes.size(), "it has ",
            description.at("classes").size(), " classes, and the data has ", data.classes.size());
    augmenter.normalization = {description.at("mean"), description.at("std")};
    network =
        make_network(description.at("model"), {parameters},
                     {data.test.height, data.test.width, channels, static_cast<int>(data.classes.size())});
    augmenter.whitening = make_whitening(description.value("whitening", "channels"), device, data.test);
    parameters.allocate();
    state_of(parameters, augmenter).restore(file.arrays);
  } catch (const std::exception& error) {
    fail("cannot use ", path.string(), ": ", error.what());
  }
  return evaluate(*network, nullptr, augmenter, upload_images(device, data.test), data.test.labels);
}

}  // namespace conmatch
