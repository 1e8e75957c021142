// Runs a Session for `Classifier.fit`.
#pragma once

#include "tools/python/images.h"

namespace conmatch::python {

// Trains in the folder `out`, or resumes there. A run that is stopped leaves a model of its last step.
void train_in(const Path& out, const Images& images, const Path& recipe, const PythonTable& settings,
              nb::handle listener);

}  // namespace conmatch::python
