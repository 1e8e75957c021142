"""What short runs do beyond their loss: the kept start, the choice of operations, and going on from a run."""

import json
import shutil
import tomllib
import unittest

import numpy as np
from browser import Browser
from photos import PhotosTest
from safetensors.numpy import load_file

QUICK = ("--recipe", "quick", "--batch", 4, "--mu", 2, "--labels", 8, "--device", "cpu", "--precision", "fp32")


class ShortRunsTest(PhotosTest):
    def setUp(self):
        super().setUp()
        self.textures("data", 64, 40, 8)

    def conmatch(self, *words, **options):
        self.out, self.err = self.run_program("conmatch", *words, **options)
        return self.out

    def train(self, run, *more, data="data", **options):
        self.conmatch("train", "--data", data, *QUICK, *more, "--out", run, **options)
        return json.loads((self.folder / run / "summary.json").read_text())

    def config(self, run):
        return tomllib.loads((self.folder / run / "config.toml").read_text())

    def state(self, run):
        return load_file(self.folder / run / "checkpoint.safetensors")

    def test_the_supervised_start_is_kept_and_a_worse_end_warns(self):
        summary = self.train(
            "run", "--steps", 200, "--set", "lambda_sup=0", "lambda_ccr=30", "supervised_start=0.75", "augment_ops=all"
        )
        self.assertIn("of its supervised start, whose model is run/labels-alone", self.err)
        alone = self.train("alone", "--steps", 150, "--method", "supervised", "--lr", 0.02)
        self.assertEqual(summary["labels_alone_accuracy"], alone["accuracy"])
        self.assertNotIn("labels_alone_accuracy", alone)
        kept, theirs = (load_file(self.folder / run / "model.safetensors") for run in ("run/labels-alone", "alone"))
        self.assertEqual([name for name in theirs if not np.array_equal(kept[name], theirs[name])], [])
        self.assertLess(summary["accuracy"], alone["accuracy"])
        scores = json.loads(self.conmatch("eval", "run/labels-alone", "--data", "data", "--json"))
        self.assertEqual(scores["accuracy"], alone["accuracy"])
        self.assertLessEqual({"strong_softmax_auc", "strong_confidence_auc"}, set(summary))

    def test_operations_that_erase_the_class_are_left_out(self):
        """These two classes differ in brightness alone."""
        random = np.random.default_rng(0)
        levels = np.where(np.arange(300) % 2, 200, 90)[:, None, None]
        images = np.clip(levels + random.normal(0, 12, (300, 12, 12)), 0, 255).astype(np.uint8)
        self.write_idx("grey", images[:200], images[200:])
        self.train("run", "--steps", 600, "--method", "fixmatch", "--set", "supervised_start=0.9", data="grey")
        [line] = [line for line in self.err.splitlines() if "left out" in line]
        self.assertEqual([name in line for name in ("brightness", "autocontrast", "rotate", "sharpness")], [1, 1, 0, 0])
        self.assertIn("only Cutout stays", self.err)
        identity, cutout = 1 << 5, 1 << 14
        self.assertEqual(self.state("run")["augment_ops"][0], identity | cutout)

    def test_operations_by_hand(self):
        def weights(run, ops):
            self.train(run, "--steps", 3, "--method", "supervised", "--set", f"augment_ops={ops}")
            return self.results(run)["model.safetensors"]

        everything = "autocontrast,brightness,color,contrast,equalize,identity,posterize,rotate,sharpness,shear_x"
        everything += ", shear_y, solarize, translate_x, translate_y"
        self.assertEqual(weights("all", "all"), weights("listed", everything))
        self.assertNotEqual(weights("some", "rotate,shear_x"), weights("all", "all"))
        self.conmatch("train", "--data", "data", *QUICK, "--set", "augment_ops=rotat", "--out", "bad", status=2)
        self.assertIn("the nearest is 'rotate'", self.err)

    def test_a_run_goes_on_from_the_whole_state(self):
        for method in ("conmatch-p", "dash", "selfmatch", "temporal-ensembling"):
            first = self.train(method, "--steps", 40, "--method", method)
            before = self.results(method)
            self.conmatch("train", "--from", method, "--steps", 5, "--lr", 0, "--out", f"{method}-still")
            old, new = self.state(method), self.state(f"{method}-still")
            self.assertEqual(set(old), set(new))
            [weight] = [
                name for name in old if name.endswith("/fc.weight") and "velocity" not in name and "average" not in name
            ]
            np.testing.assert_array_equal(old[weight], new[weight])
            self.assertEqual(
                {row["stage"] for row in self.metrics(f"{method}-still")}, {self.metrics(method)[-1]["stage"]}
            )
            self.assertEqual((self.results(method), first["step"]), (before, 40))

        self.conmatch("train", "--from", "conmatch-p", "--time", "2s", "--out", "longer")
        self.assertEqual((self.config("longer")["seed"], self.config("longer")["batch"]), (1, 4))
        self.conmatch("train", "--from", "conmatch-p", "--time", "2s", "--out", "longer")
        self.assertIn("nothing was changed", self.err)
        self.conmatch("train", "--recipe", "longer/config.toml", "--out", "repeated")
        self.assert_same_results("longer", "repeated")

    def test_what_cannot_go_on_says_why_and_leaves_no_folder(self):
        def refused(words, *flags, status=1):
            self.conmatch("train", *flags, "--steps", 5, "--out", "next", status=status)
            self.assertIn(words, self.err)
            self.assertFalse((self.folder / "next").exists())

        self.train("run", "--steps", 20)
        self.textures("other", 48, 40, 8)
        refused("has no config.toml", "--from", "data")
        refused("--from keeps the method", "--from", "run", "--method", "fixmatch", status=2)
        refused("cannot go with --recipe", "--from", "run", "--recipe", "quick", status=2)
        refused("was trained on other data", "--from", "run", "--data", "other")
        shutil.copy(self.folder / "run/checkpoint.previous.safetensors", self.folder / "run/checkpoint.safetensors")
        refused("has done 15 of its 20 steps", "--from", "run")

    def test_a_run_with_the_first_defaults_keeps_them(self):
        flags = ("--steps", 8, "--method", "mean-teacher")
        self.train("old", *flags, "--set", "defaults_version=1")
        self.assertEqual([self.config("old")[key] for key in ("lambda_u", "supervised_start")], [50, 0])
        config = self.folder / "old/config.toml"
        newer = ("defaults_version", "student_view", "joint_batch", "augment_ops", "from ")
        config.write_text("".join(line for line in config.read_text().splitlines(True) if not line.startswith(newer)))
        before = self.results("old")
        shutil.copy(self.folder / "old/checkpoint.previous.safetensors", self.folder / "old/checkpoint.safetensors")
        self.train("old", *flags)
        self.assertEqual(self.results("old"), before)
        self.train("new", *flags)
        self.assertEqual(self.config("new")["student_view"], "strong")

    def test_a_sweeps_report_opens_with_methods_against_labels(self):
        grid = ("--method", "supervised,fixmatch", "--labels", "4,8", "--fold", "0,1", "--steps", 10)
        self.conmatch("sweep", "--data", "data", *QUICK, *grid, "--set", "diagnostics=false", "--out", "sweep")
        self.conmatch("report", "sweep", "--out", "sweep.html")
        browser = Browser()
        self.addCleanup(browser.close)
        browser.open(self.folder / "sweep.html")
        rows = browser.evaluate(
            "[...document.querySelector('table').rows].map(r => [...r.cells].map(c => c.textContent))"
        )
        self.assertEqual(rows[0], ["method", "4 labels", "8 labels"])
        for method, *cells in rows[1:]:
            for labels, cell in zip((4, 8), cells, strict=True):
                runs = self.folder.glob(f"sweep/*{method}*labels={labels}_*/summary.json")
                scores = [json.loads(path.read_text())["accuracy"] for path in runs]
                self.assertEqual(cell, f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f} (2)")
        self.assertEqual(len(rows), 3)
        self.assertEqual(browser.evaluate("document.querySelector('figure').querySelectorAll('circle').length"), 2 + 4)
        self.assertEqual(browser.complaints(), [])


if __name__ == "__main__":
    unittest.main()
