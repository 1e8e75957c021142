"""`conmatch export`: ONNX Runtime against `conmatch predict`."""

import csv
import io
import json
import struct
import unittest

import numpy as np
import onnx
import onnxruntime
from made_up import Weights, save_model
from program import ProgramTest

CLASSES = ["cat", 'a "dog", wet', "café", *"defghij"]
CASES = [  # model, height, width, channels, whitening
    ("wrn-10-1", 9, 14, 1, "channels"),
    ("wrn-16-2", 11, 8, 3, "channels"),
    ("wrn-37-2", 18, 12, 1, "image"),
    ("convnet-13", 12, 17, 3, "zca"),
    ("shake-26", 8, 12, 3, "channels"),
    ("resnet-18", 37, 20, 3, "image"),
    ("resnet-50", 18, 21, 1, "zca"),
    ("resnext-152", 8, 17, 3, "channels"),
]


def blotches(height, width, channels):
    """Four colours an image under more or less noise, and a blank one."""
    random = np.random.default_rng(1)
    colours = np.kron(random.uniform(-1, 1, (100, 2, 2, channels)), np.ones((1, height, width, 1)))[:, ::2, ::2]
    noise = random.normal(0, 1, colours.shape) * random.uniform(0, 0.5, (100, 1, 1, 1))
    images = (128 + 127 * (colours + noise)).clip(0, 255).astype(np.uint8)
    images[0] = 77
    return images


class ExportTest(ProgramTest):
    def compare(self, model, pixels):
        (self.folder / "images").mkdir(exist_ok=True)
        shape = pixels.squeeze().shape
        for split in ("train", "t10k"):
            header = struct.pack(f">{len(shape) + 1}I", 2048 + len(shape), *shape)
            (self.folder / f"images/{split}-images-idx3-ubyte").write_bytes(header + pixels.tobytes())
            (self.folder / f"images/{split}-labels-idx1-ubyte").write_bytes(
                struct.pack(">2I", 2049, 100) + bytes(range(10)) * 10
            )
        out, _ = self.run_program("conmatch", "predict", model, "images", "--logits", "--device", "cpu")
        header, *rows = csv.reader(io.StringIO(out))
        ours = np.array([row[3:] for row in rows], np.float64)
        expected = np.exp(ours) / np.exp(ours).sum(1, keepdims=True)
        self.assertGreaterEqual(len(set(ours.argmax(1))), 3, "the images should differ in their class")
        self.assertLess(np.median(expected.max(1)), 0.9, "saturated outputs would hide errors")

        self.run_program("conmatch", "export", model, "--onnx", "model.onnx")
        path = self.folder / "model.onnx"
        onnx.checker.check_model(path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # to load sooner
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        images = pixels.transpose(0, 3, 1, 2).astype(np.float32) / 255
        parts = [session.run(["probabilities", "logits"], {"images": part}) for part in (images[:1], images[1:])]
        probabilities, logits = map(np.concatenate, zip(*parts, strict=True))
        classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
        self.assertEqual([classes[i] for i in probabilities.argmax(1)], [row[1] for row in rows])
        self.assertLess(np.abs(probabilities - expected).max(), 1e-3)
        self.assertLess(np.abs(logits - ours).max(), 1e-3)
        return session

    def test_every_network_and_whitening(self):
        listed = {line.split()[0] for line in self.run_program("conmatch", "list", "models")[0].splitlines()}
        self.assertEqual(listed - {case[0] for case in CASES}, {"wrn-D-K"})
        for model, height, width, channels, whitening in CASES:
            with self.subTest(model):
                weights, values = Weights(model, channels), height * width * channels
                if whitening == "zca":
                    weights["zca.mean"] = weights.uniform(-0.2, 0.2, values)
                    weights["zca.matrix"] = weights.uniform(-0.03, 0.03, values, values)
                save_model(self.folder / "weights", weights, model, CLASSES, height, width, channels, whitening)
                session = self.compare("weights", blotches(height, width, channels))
                self.assertEqual(session.get_inputs()[0].shape, ["batch", channels, height, width])
                metadata = session.get_modelmeta().custom_metadata_map
                self.assertEqual((metadata["model"], json.loads(metadata["classes"])), (model, CLASSES))
                self.assertEqual((metadata["height"], metadata["width"]), (str(height), str(width)))
                self.assertIn(f"a height of {height} and a width of {width}", metadata["resize"])

    def test_a_trained_run(self):
        data = self.textures("data", 200, 100, 12)
        flags = "--method supervised --model wrn-10-1 --batch 8 --steps 80 --lr 0.004 --device cpu --set whitening=zca"
        self.run_program("conmatch", "train", "--data", "data", "--out", "run", *flags.split())
        pixels = np.fromfile(data / "t10k-images-idx3-ubyte", np.uint8, offset=20).reshape(100, 12, 12, 3)
        session = self.compare("run", pixels)
        self.assertEqual([output.name for output in session.get_outputs()], ["probabilities", "logits"])
        onnx.checker.check_model(self.folder / "model.onnx", full_check=True)

    def test_refusals_lose_nothing(self):
        weights = Weights("wrn-10-1")
        (self.folder / "run").mkdir()
        for name in ("run/model.safetensors", "run/checkpoint.safetensors", "weights"):
            save_model(self.folder / name, weights, "wrn-10-1", CLASSES, 8, 8, 3)
        save_model(self.folder / "misfit", weights, "wrn-10-1", CLASSES[:4], 8, 8, 3)
        (self.folder / "old.onnx").write_text("old")
        (self.folder / "link").symlink_to("weights")

        def files():
            return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

        before = files()
        for model, target, status, words in [
            ("run", "run/model.safetensors", 2, "would overwrite"),
            ("run", "run/checkpoint.safetensors", 2, "would overwrite"),
            ("link", "run/../weights", 2, "would overwrite"),
            ("run", "run", 2, "is no file"),
            ("run", "nowhere/new.onnx", 1, "cannot write nowhere/new.onnx"),
            ("misfit", "old.onnx", 1, "'fc.bias'"),
            ("old.onnx", "new.onnx", 1, "not a valid safetensors file"),
        ]:
            _, err = self.run_program("conmatch", "export", model, "--onnx", target, status=status)
            self.assertEqual((words in err, err.count("\n")), (True, 1), err)
        self.assertTrue(files() == before)


if __name__ == "__main__":
    unittest.main()
