"""The Python package's estimator gives what the program gives, and follows scikit-learn's conventions."""

import contextlib
import csv
import json
import os
import pickle
import shutil
import unittest
from unittest import mock

import numpy as np
import onnxruntime
from hub_models import save_pretrained
from made_up import TINY_DINO, Weights
from package import conmatch
from photos import PhotosTest, picture
from PIL import Image
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

TINTS = {"blue": (40, 40, 220), "green": (40, 220, 40), "red": (220, 40, 40)}
SMALL = {"model": "wrn-10-1", "batch": 8, "mu": 1, "steps": 6, "precision": "fp32", "device": "cpu"}
LEARNS = SMALL | {"method": "supervised", "steps": 60}


def classifier(settings=SMALL, **more):
    return conmatch.Classifier(verbose=False, **settings | more)


def tinted(count, size=(12, 12), first=0):
    names = np.array(list(TINTS))[np.arange(count) % 3]
    return np.stack([picture(first + i, size, TINTS[name]) for i, name in enumerate(names)]), names


class PythonTest(PhotosTest):
    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.dict(os.environ, self.environment))
        self.enterContext(contextlib.chdir(self.folder))

    def by_program(self, data, settings=SMALL, **more):
        pairs = [f"{key}={value}" for key, value in (settings | more).items()]
        shutil.rmtree("theirs", ignore_errors=True)
        self.run_program("conmatch", "train", "--data", data, "--out", "theirs", "--set", *pairs)
        return (self.folder / "theirs/model.safetensors").read_bytes()

    def saved(self, model):
        model.save("ours.safetensors")
        return (self.folder / "ours.safetensors").read_bytes()

    def table(self, *command):
        return list(csv.DictReader(self.run_program("conmatch", *command)[0].splitlines()))

    def write_photos(self, size=(30, 24), each=8):
        for name, tint in (TINTS | {"unlabeled": None}).items():
            for i in range(each):
                self.seed += 1
                picture(self.seed, size, tint).save(self.path(f"photos/{name}/{i}.png"))
        paths = sorted(path.relative_to(self.folder) for path in self.folder.glob("photos/*/*"))
        return paths, [None if path.parent.name == "unlabeled" else path.parent.name for path in paths]

    def test_arrays_give_the_weights_of_a_numpy_file(self):
        colour, _ = tinted(36)
        labels = np.arange(36) % 13 - 1
        for images, more in ((colour, {}), (colour[..., 0], {"size": 16, "holdout": 0.3})):
            np.savez("data.npz", x_train=images, y_train=labels)
            theirs = self.by_program("data.npz", **more)
            for form in (images, np.asfortranarray(images), list(images)):
                self.assertTrue(self.saved(classifier(**more).fit(form, labels)) == theirs)
        with_gaps = [None if label < 0 else float(label) for label in labels]
        self.assertTrue(self.saved(classifier(**more).fit(images, with_gaps)) == theirs)

    def test_a_folder_its_paths_and_its_images_give_the_programs_weights(self):
        paths, labels = self.write_photos()
        Image.open(paths[0]).convert("L").save(paths[0])
        Image.open(paths[1]).convert("P").save(paths[1], transparency=3)
        turned = Image.Exif()
        turned[0x0112] = 6
        Image.open(paths[2]).save(paths[2], "WEBP", lossless=True, exif=turned)
        opened = [self.enterContext(Image.open(path)) for path in paths]
        for more in ({}, {"size": 16, "fit": "pad", "crop_scale": 0.5, "cache_size": 20}):
            theirs = self.by_program("photos", **more)
            for data in (["photos"], [paths, labels], [np.array(paths, str), labels], [opened, labels]):
                self.assertTrue(self.saved(classifier(**more).fit(*data)) == theirs)

    def test_predictions_embeddings_and_scores_are_the_programs(self):
        paths, labels = self.write_photos()
        self.by_program("photos", LEARNS)
        model = conmatch.load("theirs")
        rows = self.table("predict", "theirs", "photos", "--logits")
        logits = np.array([[float(row[f"logit {name}"]) for name in model.classes_] for row in rows])
        expected = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        for images in ("photos", paths, np.stack([Image.open(path) for path in paths])):
            np.testing.assert_allclose(model.predict_proba(images), expected, atol=1e-6, equal_nan=False)
        for ours, row in zip(model.predict_table("photos"), self.table("predict", "theirs", "photos"), strict=True):
            self.assertEqual((ours.path, ours.label), (row["path"], row["label"]))
            self.assertAlmostEqual(ours.familiarity, float(row["familiarity"]), 5)
        self.run_program("conmatch", "embed", "theirs", "photos", "--out", "features.npz")
        np.testing.assert_array_equal(model.transform(paths), np.load("features.npz")["embeddings"])
        accuracy = json.loads(self.run_program("conmatch", "eval", "theirs", "--data", "photos", "--json")[0])[
            "accuracy"
        ]
        self.assertAlmostEqual(model.score("photos"), accuracy / 100)
        self.assertAlmostEqual(model.score(paths, labels), accuracy / 100)

        model.export_onnx("ours.onnx")
        self.run_program("conmatch", "export", "theirs", "--onnx", "theirs.onnx")
        self.assertTrue((self.folder / "ours.onnx").read_bytes() == (self.folder / "theirs.onnx").read_bytes())
        onnxruntime.InferenceSession("ours.onnx")

    def test_labels_keep_their_type_and_order_through_saving_and_pickling(self):
        images, names = tinted(30)
        pillow = [Image.fromarray(image) for image in images]
        for values in ((10, 9, -5), ("10", "9", "5"), ("é", "b", "A"), (True, False, False)):
            labels = [values[list(TINTS).index(name)] for name in names]
            model = classifier(LEARNS).fit(pillow, labels)
            model.save("saved")
            for other in (model, conmatch.load("saved"), pickle.loads(pickle.dumps(model))):
                self.assertEqual(repr(other.classes_.tolist()), repr(sorted(set(values))))
                self.assertEqual(other.predict(images).tolist(), labels)
                self.assertEqual(other.classes_[other.predict_proba(images).argmax(axis=1)].tolist(), labels)
            pillow[0].save("first.png")
            self.assertEqual(self.table("predict", "saved", "first.png")[0]["label"], str(labels[0]))

    def test_scikit_learns_tools(self):
        images, names = tinted(48)
        names[36:] = "-1"
        model = classifier(LEARNS, fit="pad")
        self.assertTrue(is_classifier(model))
        self.assertEqual(clone(model).get_params(), model.get_params())
        with self.assertRaises(NotFittedError):
            model.predict(images)
        model.lr = 0.02
        self.assertEqual((model.get_params()["lr"], model.steps, model.threshold), (0.02, 60, None))
        self.assertGreater(cross_val_score(model, images, names, cv=2, error_score="raise").min(), 0.9)
        search = GridSearchCV(model, {"lr": [0.0, 0.03]}, cv=2, n_jobs=2, error_score="raise").fit(images, names)
        self.assertEqual(search.best_params_, {"lr": 0.03})
        fresh, truth = tinted(12, first=100)
        self.assertEqual(search.predict(fresh).tolist(), truth.tolist())
        pipeline = make_pipeline(model, LogisticRegression()).fit(images[:36], names[:36])
        self.assertEqual(pipeline.score(fresh, truth), 1)

    def test_a_backbone_trains_suggests_and_audits_as_the_program_does(self):
        save_pretrained(self.folder / "dino", TINY_DINO, Weights(TINY_DINO))
        paths, labels = self.write_photos()
        frozen = {"init": "dino", "size": 28, "method": "label-propagation"}
        model = classifier(frozen).fit(paths, labels)
        self.assertTrue(self.saved(model) == self.by_program("photos", frozen))

        theirs = self.table("suggest", "dino", "photos", "--size", 28, "--count", 5)
        for chosen in (conmatch.suggest("dino", "photos", 5, size=28), classifier(frozen).suggest(paths, 5)):
            self.assertEqual(list(chosen.path), [row["path"] for row in theirs])
            self.assertEqual([str(paths[i]) for i in chosen["index"]], list(chosen.path))
        theirs = self.table("suggest", "theirs", "photos", "--count", 5)
        self.assertEqual(
            [(row.path, row.label) for row in model.suggest(paths, 5)], [(r["path"], r["label"]) for r in theirs]
        )
        self.assertEqual(sorted(conmatch.suggest("dino", paths, 99, labels, size=28)["index"]), list(range(24, 32)))

        shutil.copy(paths[1], "photos/red/copy.png")
        theirs = self.table("audit", "dino", "--data", "photos", "--size", 28)
        ours = conmatch.audit("dino", "photos", size=28)
        self.assertEqual([(r.path, r.suggested) for r in ours], [(r["path"], r["suggested"]) for r in theirs])
        worst = conmatch.audit(model, [*paths, "photos/red/copy.png"], [*labels, "red"])[0]
        self.assertEqual((worst["index"], worst.label, worst.suggested, worst.duplicate_of), (32, "red", "blue", 1))

    def test_a_stopped_run_resumes_to_the_same_weights(self):
        data = tinted(24)
        whole = self.saved(classifier(steps=12).fit(*data))
        rows = []
        stopped = classifier(steps=12, out="run", callback=lambda row: rows.append(row) or row["step"] == 4).fit(*data)
        self.assertEqual([row["loss"] for row in rows], [row["loss"] for row in self.metrics("run")])
        self.assertEqual(stopped.predict(data[0]).shape, (24,))
        self.assertFalse(self.saved(stopped) == whole)
        with self.assertRaises(ZeroDivisionError):
            classifier(steps=12, out="run", callback=lambda row: 1 / 0).fit(*data)
        for _ in range(2):
            self.assertTrue(self.saved(classifier(steps=12, out="run").fit(*data)) == whole)
        with self.assertRaisesRegex(ValueError, "belongs to another run"):
            stopped.save("run")
        with self.assertRaisesRegex(ValueError, "finished run with the classes"):
            stopped.fit(data[0], np.char.upper(data[1]))
        self.assertEqual(stopped.classes_.tolist(), list(TINTS))
        with self.assertRaisesRegex(conmatch.Error, "holds a run on other data"):
            classifier(steps=12, out="run").fit(*tinted(21))

    def test_bad_input_names_the_cause_and_the_remedy(self):
        images, names = tinted(12)
        labels = np.arange(12) % 3
        for kind, words, data in (
            (ValueError, r"float64.*0\.\.1.*\* 255", (images / 255, labels)),
            (ValueError, r"int64.*astype", (images.astype(int), labels)),
            (ValueError, r"channels first.*transpose\(0, 2, 3, 1\)", (images.transpose(0, 3, 1, 2), labels)),
            (ValueError, r"image 0 .*channels first", (list(images.transpose(0, 3, 1, 2)), labels)),
            (ValueError, "reshape", (images.reshape(12, -1), labels)),
            (ValueError, r"one image.*image\[None\]", (images[0], labels)),
            (ValueError, "7 channels", (np.zeros((12, 9, 9, 7), np.uint8), labels)),
            (ValueError, "a side must have", (np.zeros((12, 0, 9, 3), np.uint8), labels)),
            (ValueError, "no images", ([], [])),
            (ValueError, "over 8 bits", ([Image.new("I;16", (9, 9))] * 12, labels)),
            (TypeError, "not NoneType", (None, labels)),
            (TypeError, "image 1 is of the type int", (["a.png", 3], [0, 1])),
            (ValueError, "12 images and 11 labels", (images, labels[1:])),
            (ValueError, "no image has a label", (images,)),
            (ValueError, "no image has a label", (images, [-1, None] * 6)),
            (ValueError, "only one class", (images, [-1, 1] * 6)),
            (ValueError, "only one class", (images, np.array(["a", np.nan, -1.0] * 4))),
            (ValueError, "only one class", (images, np.ma.masked_greater(labels, 0))),
            (ValueError, "argmax", (images, np.eye(3)[labels])),
            (ValueError, "0.5 is no class", (images, labels / 2)),
            (ValueError, "mix int and str", (images, [1, "a"] * 6)),
            (ValueError, "-1 has become 255", (images, (labels - 1).astype(np.uint8))),
            (ValueError, "brings its own labels", ("photos", labels)),
            (conmatch.Error, "nowhere\udcff", ("nowhere\udcff",)),
        ):
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                classifier().fit(*data)
        with self.assertRaisesRegex(TypeError, "nearest is 'threshold'"):
            conmatch.Classifier(treshold=0.9)
        with self.assertRaisesRegex(ValueError, "nearest is 'seed'"):
            classifier().set_params(random_state=0)
        for kind, words, settings in (
            (ValueError, "fixmatch", {"method": "fixmach"}),
            (ValueError, "lr must be", {"lr": float("nan")}),
            (ValueError, "threshold", {"method": "supervised", "threshold": 0.5}),
            (ValueError, "threads must be", {"threads": -1}),
            (TypeError, "batch takes", {"batch": [1, 2]}),
            (TypeError, "unlabeled takes a path.*-1", {"unlabeled": images}),
            (ValueError, "no path", {"out": ""}),
            (ValueError, "no_label is for CSV", {"no_label": "red"}),
            (TypeError, "callback takes", {"callback": 3}),
            (conmatch.Error, "finite|NaN", {"lr": 1e6, "steps": 50}),
        ):
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                classifier(**settings).fit(images, names)

    def test_an_unreadable_file_warns_in_training_and_is_an_error_where_rows_count(self):
        paths, labels = self.write_photos(each=3)
        paths[0].write_bytes(b"")
        with self.assertWarnsRegex(UserWarning, "skipped photos/blue/0.png") as caught:
            model = classifier().fit(paths, labels)
        self.assertEqual(caught.filename, __file__)
        for call in (model.predict, model.transform, lambda images: model.audit(images, labels)):
            with self.assertRaisesRegex(conmatch.Error, "cannot read photos/blue/0.png"):
                call(paths)
        with self.assertRaisesRegex(conmatch.Error, "also in the test set"):
            classifier(test="photos").fit(paths, labels)
        with self.assertRaisesRegex(conmatch.Error, "photos/blue/0.png"):
            conmatch.load(paths[0])


if __name__ == "__main__":
    unittest.main()
