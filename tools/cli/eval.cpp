// `conmatch eval`
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "ssl/model_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/plan_cache.h"

namespace conmatch {

using json = nlohmann::ordered_json;

int eval_command(const EvalRequest& request) {
  std::string notices;
  Device device(open_backend(request.device, notices));
  const DType precision = precision_of(request.precision, device.backend());
  const Dataset data = load_dataset(request.data);
  const Path model = is_directory(request.model) ? request.model / "model.safetensors" : request.model;
  PlanCache cache(device.backend());
  const Evaluation result = evaluate_model(model, device, precision, data);
  cache.on_save();
  fmt::print(stderr, "{}scored on the {} in {}\n", notices, device.backend().name(), name_of(precision));

  if (request.json) {
    json out{{"accuracy", result.accuracy}, {"per_class", json::array()}, {"classes", data.classes}};
    for (const auto& accuracy : result.per_class)
      out["per_class"].push_back(accuracy ? json(*accuracy) : json());
    fmt::print("{}\n", out.dump(-1, ' ', false, json::error_handler_t::replace));
    return 0;
  }
  fmt::print("accuracy {:.2f}% on {} images\n", result.accuracy, data.test.size());
  for (size_t c = 0; c < data.classes.size(); ++c) {
    if (const auto accuracy = result.per_class[c]) fmt::print("  {:6.2f}%  {}\n", *accuracy, data.classes[c]);
  }
  return 0;
}

}  // namespace conmatch
