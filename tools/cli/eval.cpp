// `conmatch eval`
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tools/cli/loaded_model.h"

namespace conmatch {
namespace {

using json = nlohmann::ordered_json;

// Classes are matched by name. A benchmark without its file of names has only numbers, and goes by those.
void number_as_in_model(Dataset& data, const ModelFile& model) {
  std::vector<int> number;
  number.reserve(data.classes.size());
  for (const std::string& name : data.classes)
    number.push_back(static_cast<int>(std::ranges::find(model.classes, name) - model.classes.begin()));
  if (data.test.paths.front().empty()) {
    require(data.classes.size() == model.classes.size(), "cannot use ", model.path.string(), ": it has ",
            model.classes.size(), " classes, and the data has ", data.classes.size());
    if (std::ranges::count(number, model.task.classes) > 0) return;
  }
  for (int& label : data.test.labels) {
    require(number[label] < model.task.classes, "cannot use ", model.path.string(), ": it has no class '",
            data.classes[label], "'; the nearest is '", nearest(data.classes[label], model.classes), "'");
    label = number[label];
  }
  data.classes = model.classes;
}

}  // namespace

int eval_command(const EvalRequest& request) {
  LoadedModel loaded(request.model);
  Dataset data = load_test_set(request.data, loaded.fit());
  list_skipped(data);
  number_as_in_model(data, loaded.file);
  const Evaluation result = evaluate(loaded.model.classifier(), data.test);
  loaded.finish("scored");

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
