// A run's configuration before its data is read: the user's settings, the weights of `init`, and the recipe
// of defaults that suits them.
#pragma once

#include "data/load.h"
#include "ssl/run/pretrained.h"

namespace conmatch {

namespace setting {
constexpr StringSetting kData{
    .key = "data",
    .help = "Class folders, a CSV list, a benchmark's files, or a name such as cifar10",
    .flag = "DATA",
    .is_path = true,
    .mutable_on_resume = true};
constexpr StringSetting kDevice{.key = "device",
                                .fallback = "auto",
                                .help = "auto, cpu, cuda or cuda:N",
                                .flag = "NAME",
                                .mutable_on_resume = true};
constexpr StringSetting kPrecision{.key = "precision",
                                   .fallback = "auto",
                                   .help = "auto, bf16 or fp32; auto is bf16 where that is faster",
                                   .flag = "NAME"};
constexpr StringSetting kPlan{.key = "plan",
                              .fallback = "auto",
                              .help = "The kernel to use wherever it can be, in place of autotuning"};
}  // namespace setting

// A run that is given neither steps nor a recipe takes this long.
constexpr const char* kDefaultTime = "30m";

// Reads a recipe's file or a run's config.toml. A run that names no data_version or defaults_version gets 1.
Config read_config(const Path& path);
// Returns the settings over the recipe, which is a built-in one's name, a TOML file, or empty. A file's
// tables [plans] and [record] come along. Without a recipe, the setting `from` makes its run's settings the
// recipe.
Config config_over_recipe(const Path& recipe, const Table& settings);

// These read the settings that say how files are read, which `eval`, `predict` and `suggest` have too.
std::optional<PixelRange> requested_pixel_range(Settings& settings);
ListOptions requested_list_options(Settings& settings);
SettingList reading_settings();

// Reads the settings of the data. `spec` holds unless `size` is given.
DataRequest requested_data(Settings& settings, ResizeSpec spec = {});
SettingList data_settings();
// Reads the settings of the data, and `init`, `time` and `defaults`, so that config.toml has them.
void resolve_run_settings(Settings& settings);
SettingList run_settings();
// Returns the side of the larger images that random crops come from, or 0 if they come from `train`.
int requested_cache_size(Settings& settings, const ImageSet& train);

// Returns a note for each of the user's own settings that the others leave without effect.
std::vector<Message> notes_on_unused(const Table& flags, Table resolved);

struct RunConfig {
  Table given;  // These are the user's settings over the recipe's.
  std::optional<Pretrained> pretrained;
  ResizeSpec resize;
  const GivenData* images = nullptr;  // These take the place of the setting `data`.
  std::string defaults;    // This names the recipe of defaults. It is empty for the paper's settings.
  bool timed;              // This says that a time budget has yet to choose the steps.
  bool auto_defaults;      // This says that the time budget may choose larger defaults too.
  bool is_frozen = false;  // This says that the method is label-propagation, whose time goes to embedding.
  bool names_no_method = false;  // This says that pretrained weights have chosen that method.

  // `flags` are the user's own settings. `stored` are those of the run that is being resumed, if there is
  // one.
  RunConfig(const Path& recipe, const Table& flags, const Table& stored = {});
  // Returns the given settings over the defaults. A timed run gets so many steps.
  Table settings(int steps = 1 << 20) const;

 private:
  void read_weights(const Table& stored);
  void keep_choices_of(const Table& stored, const Table& flags);
};

}  // namespace conmatch
