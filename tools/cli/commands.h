// The commands of `conmatch`, once their flags are parsed. Each returns the exit status.
#pragma once

#include "data/dataset.h"
#include "engine/device.h"
#include "ssl/settings.h"
#include "tools/cluster/placement.h"

namespace conmatch {

struct TrainRequest {
  Path out, recipe;
  Table settings;  // from flags; they beat the recipe's
  int gpus = 0, timeout = kDefaultTimeout;
};

struct EvalRequest {
  Path model, data;
  std::string device = "auto", precision = "auto";
  bool json = false;
};

int train_command(TrainRequest request);
int eval_command(const EvalRequest& request);
int list_command(const std::string& what);

// The flags over the recipe.
Config requested_config(const TrainRequest& request);
// `data`, with as much of `unlabeled` as the settings ask for.
Dataset requested_data(Settings& settings);
// Puts `device` and `precision` in force, and gives the back end the kernel that `plan` prefers.
void use_device_settings(Settings& settings, Backend& backend);
// `choice` is auto, cpu, cuda or cuda:N. With auto, a line in `notices` says why a GPU was not chosen.
std::unique_ptr<Backend> open_backend(const std::string& choice, std::string& notices);
// `choice` is auto, bf16 or fp32.
DType precision_of(const std::string& choice, const Backend& backend);

}  // namespace conmatch
