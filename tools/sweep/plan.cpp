#include "tools/sweep/plan.h"

#include <algorithm>

#include "ssl/recipes.h"
#include "tools/cli/outset.h"

namespace conmatch {
namespace {

constexpr size_t kMostRuns = 10'000, kLongestName = 200;

bool is_path(const std::string& key) { return std::ranges::count(kPathSettings, key) > 0; }

// Each of `tables` with each of `values`.
std::vector<Table> crossed(const std::vector<Table>& tables, const std::string& key,
                           const std::vector<std::string>& values) {
  require<UsageError>(tables.size() * values.size() <= kMostRuns, "a sweep is limited to ", kMostRuns,
                      " runs");
  std::vector<Table> all;
  for (const Table& table : tables) {
    for (const std::string& value : values) all.emplace_back(table)[key] = value;
  }
  return all;
}

// Only a learner knows which settings it has, so one is built for each cell. It never takes a step.
class Rehearsal {
 public:
  Settings settings_for(const Outset& outset) {
    Table given = outset.settings();
    given["stream"] = "true";  // spares a copy of the images
    Settings of_data(given), settings(given);
    const DataRequest request = requested_data(of_data, outset.fit);
    if (loaded_ != of_data.in_force()) data = load_data(request), loaded_ = of_data.in_force();
    use_run_settings(settings);
    for (const char* key : {"device", "plan"}) settings.word(key, "auto");
    precision_of(settings.word("precision", "auto"), device_.backend());
    const std::vector<float> ones(data.train.channels, 1);
    const Learner learner(device_, data, DType::kF32, settings, {Normalization{ones, ones}});
    const Cadence cadence(settings, learner.steps());
    device_.arena().trim();
    return settings;
  }

  Dataset data;

 private:
  Device device_{open_cpu()};
  Table loaded_;
};

// A recipe's name, or for a file the name that tells most.
std::string title_of(const Path& recipe) {
  return recipe.filename() == "config.toml" ? absolute(recipe).lexically_normal().parent_path().filename()
                                            : recipe.stem();
}

// It holds only what differs from the recipe and the defaults, so a wider sweep gives a cell the same name.
std::string name_of(const Cell& cell, const Table& changes) {
  std::string name = (cell.recipe.empty() ? "" : title_of(cell.recipe) + "_") + cell.settings.at("method");
  for (const auto& [key, value] : changes) name += text("_", key, "=", value);
  const auto unsafe = [](unsigned char c) {
    return std::isalnum(c) == 0 && std::strchr("=_.+", c) == nullptr;
  };
  std::ranges::replace_if(name, unsafe, '-');
  name.erase(0, name.find_first_not_of("-."));
  if (name.size() <= kLongestName) return name;
  return text(name.substr(0, kLongestName), "_", std::hash<std::string>()(name));
}

std::string published_for(const Cell& cell, Table changes, const Dataset& data) {
  const auto recipe = std::ranges::find(recipes(), cell.recipe, &Recipe::name);
  for (const char* key : {"precision", "plan"}) changes.erase(key);
  if (recipe == recipes().end() || !changes.empty()) return "";
  for (const char* key : {"test", "add_labels", "init"}) {
    if (cell.flags.contains(key)) return "";
  }
  Table entries = recipe->entries;
  if (entries["paper.data"] != text(data.train.size(), " images of ", data.classes.size(), " classes"))
    return "";
  const std::string error = entries["error." + cell.settings.at("method")];
  return error.empty() || !entries.contains("paper.score") ? error
                                                           : text(error, " (", entries["paper.score"], ")");
}

Cell cell_for(const std::string& recipe, Table flags, Rehearsal& rehearsal) {
  const TrainRequest request{{}, recipe, flags};
  Outset outset(request, requested_config(request)[""]);
  require<UsageError>(!outset.given["data"].empty(), "--data is required; see conmatch sweep --help");
  Cell cell{"", recipe, flags};
  cell.timed = outset.timed;
  const Settings settings = rehearsal.settings_for(outset);
  cell.settings = settings.in_force();
  std::erase_if(cell.flags, [&](const auto& flag) { return !cell.settings.contains(flag.first); });

  const Table method = flags.contains("method") ? Table{{"method", flags["method"]}} : Table{};
  const Table in_recipe = requested_config({{}, recipe, method})[""], changed = settings.changed();
  const bool papers_defaults = !outset.timed && outset.defaults.empty();
  Table changes;
  for (const auto& [key, typed] : cell.flags) {
    const std::string& value = cell.settings[key];
    const bool differs = in_recipe.contains(key)
                             ? in_recipe.at(key) != value
                             : changed.contains(key) || !papers_defaults || key == "steps";
    if (differs && key != "method" && !is_free_setting(key)) changes[key] = value;
  }
  cell.name = name_of(cell, changes);
  cell.published = published_for(cell, changes, rehearsal.data);
  return cell;
}

// Each fold with each seed. Without either flag, the recipe's holds.
std::vector<Table> draws_for(const Table& flags) {
  std::vector<Table> draws{{}};
  for (const char* key : {"seed", "fold"}) {
    if (!flags.contains(key)) continue;
    std::vector<std::string> numbers = items_of(key, flags.at(key));
    for (std::string& number : numbers) number = text(Settings({{key, number}}).integer(key, 0));
    draws = crossed(draws, key, items_of(key, joined(numbers)));
  }
  return draws;
}

void add_runs(Cell& cell, const std::vector<Table>& draws, const Path& out) {
  for (Table draw : draws) {
    for (const char* key : {"seed", "fold"}) draw.emplace(key, cell.settings[key]);
    const std::string seed = draw["seed"] == "0" ? "" : "_seed=" + draw["seed"];
    cell.runs.push_back({out / text(cell.name, "_fold=", draw["fold"], seed), draw});
  }
}

// A flag need suit only some of the cells, but a recipe's file must suit all.
void reject_unknown(const Plan& plan, const Table& flags) {
  std::set<std::string> known;
  for (const Cell& cell : plan.cells) {
    for (const auto& [key, value] : cell.settings) known.insert(key);
    for (const Table given = requested_config({{}, cell.recipe, cell.flags})[""];
         const auto& [key, value] : given) {
      require<UsageError>(cell.settings.contains(key), cell.recipe, " sets '", key, "', which ", cell.name,
                          " does not have");
    }
  }
  for (const auto& [key, value] : flags) {
    require<UsageError>(known.contains(key), "no run of this sweep has the setting '", key,
                        "'; the nearest is '", nearest(key, {known.begin(), known.end()}), "'");
  }
}

}  // namespace

std::vector<std::string> items_of(const std::string& key, const std::string& list) {
  if (list.find(',') == list.npos) return {list};
  std::vector<std::string> items;
  std::istringstream all(list + ",");
  for (std::string item; std::getline(all, item, ',');) {
    item.erase(0, item.find_first_not_of(' '));
    item.erase(item.find_last_not_of(' ') + 1);
    require<UsageError>(!item.empty(), "the list '", list, "' for ", key, " has an empty item");
    if (std::ranges::count(items, item) == 0) items.push_back(item);
  }
  return items;
}

Plan plan_for(const TrainRequest& request) {
  Plan plan;
  const std::vector<Table> draws = draws_for(request.settings);
  std::vector<Table> choices{{}};
  for (const auto& [key, list] : request.settings) {
    if (key == "fold" || key == "seed" || key == "device") continue;
    const std::vector<std::string> values = is_path(key) ? std::vector{list} : items_of(key, list);
    require<UsageError>(values.size() == 1 || !is_free_setting(key), key,
                        " does not change the result, so it takes one value");
    if (values.size() > 1) plan.listed.push_back(key);
    choices = crossed(choices, key, values);
  }
  const std::string list = request.recipe;
  const auto recipes = is_regular_file(request.recipe) ? std::vector{list} : items_of("recipe", list);
  require<UsageError>(recipes.size() * choices.size() * draws.size() <= kMostRuns, "a sweep is limited to ",
                      kMostRuns, " runs");

  Rehearsal rehearsal;
  for (const std::string& recipe : recipes) {
    for (const Table& flags : choices) {
      Cell cell = cell_for(recipe, flags, rehearsal);
      const auto twin = std::ranges::find(plan.cells, cell.name, &Cell::name);
      if (twin == plan.cells.end()) {
        add_runs(plan.cells.emplace_back(std::move(cell)), draws, request.out);
      } else {
        require<UsageError>(twin->settings == cell.settings, "the runs of ", twin->recipe, " and ", recipe,
                            " would have one name, ", cell.name, "; rename one of the files");
      }
    }
  }
  reject_unknown(plan, request.settings);
  return plan;
}

}  // namespace conmatch
