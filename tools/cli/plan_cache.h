// The winners of the plan races, kept for each model of card so that later runs use the same kernels.
#pragma once

#include "ssl/trainer.h"

namespace conmatch {

class PlanCache final : public Observer {
 public:
  explicit PlanCache(Backend& backend);

  void on_stage(const Stage&) override { on_save(); }
  void on_save() override;

 private:
  Plans& plans_;
  Path path_;
  Table stored_;
};

}  // namespace conmatch
