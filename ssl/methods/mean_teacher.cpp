// Mean Teacher. Tarvainen and Valpola 2017, arXiv 1703.01780. The teacher is the average that is also scored.
#include "ssl/parts/distributions.h"
#include "ssl/parts/mixed.h"
#include "ssl/parts/ramp.h"

namespace conmatch {
namespace {

struct MeanTeacher final : Method {
  bool mixed = setup.settings.flag("mixed", false);
  bool on_labeled = mixed && setup.settings.flag("labeled_consistency", true);
  bool kl = setup.settings.choice("cost", "mse", {"mse", "kl"}) == "kl";
  Term u{setup, "u", 50, ramp(setup)};
  // With dual heads, the second one follows the teacher, and is tied loosely to the first.
  std::optional<Linear> fc2;
  std::optional<Term> res;

  explicit MeanTeacher(Setup& setup) : Method(setup) {
    setup.groups.at(kNetwork).parameters.average_owns_statistics = mixed;
    if (!setup.settings.flag("dual_heads", false)) return;
    const Linear* own = setup.network->second_head();
    fc2.emplace(own != nullptr
                    ? *own
                    : Linear(setup.heads() / "fc2", setup.network->feature_width(), setup.task.classes));
    res.emplace(setup, "res", 0.01);
  }

  Tensor loss(Step& s) override { return mixed ? original(s) : separate(s); }

  // The paper's form: one batch, and a teacher with running statistics of its own.
  Tensor original(Step& s) const {
    const Output student = s.run(s.pass(), s.images(mixed_view(s, 0)));
    Pass teacher = s.teacher();
    teacher.statistics = Pass::kUpdate;
    const Tensor z_teacher = s.run(teacher, s.images(mixed_view(s, 1))).logits;
    const Tensor l_sup = sup(s, mixed_labeled_loss(s, student.logits));
    return l_sup + consistency(s, student, z_teacher, consistent_rows(s, on_labeled));
  }

  // TorchSSL's.
  Tensor separate(Step& s) const {
    const Tensor l_sup = sup(s, labeled_loss(s, s.logits(kLabeled, s.pass())));
    const Output student = s.run(s.aside("unlabeled"), s.images({kWeak}));
    return l_sup + consistency(s, student, s.logits(kSecondWeak, s.teacher()), 1);
  }

  Tensor consistency(Step& s, const Output& student, const Tensor& z_teacher, const Value& rows) const {
    const Tensor z = fc2 ? (*fc2)(s.pass(), student.features) : student.logits;
    const Tensor l_u =
        u(s, mean(kl ? divergence(z_teacher, z) : squared_error(softmax(z), guess(z_teacher)), rows));
    return res ? l_u + (*res)(s, mean(squared_error(student.logits, z))) : l_u;
  }
};

}  // namespace

std::unique_ptr<Method> make_mean_teacher(Setup& setup) { return std::make_unique<MeanTeacher>(setup); }

}  // namespace conmatch
