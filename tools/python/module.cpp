// The module conmatch._engine. conmatch/_engine.pyi has its types, and the package's users never see it.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "ssl/config/run_config.h"
#include "ssl/config/schema.h"
#include "ssl/inference/onnx.h"
#include "tools/python/model.h"
#include "tools/python/training.h"

namespace conmatch::python {
namespace {

std::vector<std::string> setting_keys() {
  std::vector<SettingGroup> groups = shared_settings();
  for (const MethodEntry& method : methods())
    groups.insert(groups.end(), {settings_of_method(method), settings_of_base(method)});
  std::set<std::string> keys;
  for (const SettingGroup& group : groups) {
    for (const SettingInfo& setting : group.settings) keys.insert(setting.key);
  }
  return {keys.begin(), keys.end()};
}

std::vector<std::string> reading_keys() {
  std::vector<std::string> keys;
  for (const AnySetting& setting : reading_settings()) keys.push_back(describe(setting).key);
  return keys;
}

void write_onnx(const Path& model, const Path& path, nb::handle listener) {
  Call(listener).run([&] { OutputFile("export_onnx", path).write(export_onnx(ModelFile::read(model))); });
}

void save_bytes(const Path& path, const nb::bytes& contents) {
  OutputFile("save", path).write({contents.c_str(), contents.size()});
}

// A std::bad_alloc passes on to nanobind, which makes it a MemoryError.
void translate(const std::exception_ptr& thrown, void* error_type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const UsageError& error) {
    PyErr_SetObject(PyExc_ValueError, to_str(error.what()).ptr());
  } catch (const Error& error) {
    PyErr_SetObject(static_cast<PyObject*>(error_type), to_str(error.what()).ptr());
  } catch (const std::filesystem::filesystem_error& error) {
    PyErr_SetObject(PyExc_OSError, to_str(error.what()).ptr());
  }
}

void define(nb::module_& module) {
  const nb::object error_type = nb::module_::import_("conmatch._errors").attr("Error");
  module.attr("Error") = error_type;
  nb::register_exception_translator(translate, error_type.ptr());

  nb::set_leak_warnings(false);  // A daemon thread rightly holds its objects to the end.
  module.attr("version") = CONMATCH_VERSION;
  module.def("setting_keys", setting_keys);
  module.def("reading_keys", reading_keys);
  module.def("train", train_in);
  module.def("write_onnx", write_onnx);
  module.def("write_file", save_bytes);
  nb::class_<Images>(module, "Images")
      .def_static("at_path", Images::at_path)
      .def_static("of_array", Images::of_array)
      .def_static("of_list", Images::of_list);
  nb::class_<LoadedModel>(module, "Model")
      .def(nb::init<const Path&, const PythonTable&, bool, nb::handle>())
      .def("classes", &LoadedModel::classes)
      .def("predict", &LoadedModel::predict)
      .def("embed", &LoadedModel::embed)
      .def("evaluate", &LoadedModel::evaluate)
      .def("suggest", &LoadedModel::suggest)
      .def("audit", &LoadedModel::audit);
}

}  // namespace
}  // namespace conmatch::python

NB_MODULE(_engine, module) { conmatch::python::define(module); }
