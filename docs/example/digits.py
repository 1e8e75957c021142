"""Learns scikit-learn's 8 x 8 digits from five labels a class, with and without the unlabeled images."""
# mypy: disable-error-code="import-not-found,import-untyped"

import conmatch
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

digits = load_digits()
images = (digits.images * 255 / 16).round().astype(np.uint8)
train, test, truth, test_labels = train_test_split(images, digits.target, test_size=500, random_state=0)

labels = np.full(len(train), -1)  # This marks an image without a label.
for digit in range(10):
    labels[np.flatnonzero(truth == digit)[:5]] = digit

for method in ("supervised", "mean-teacher"):
    model = conmatch.Classifier(method=method, recipe="quick", steps=2500, size=16, shift=1, flip=False)
    model.fit(train, labels)
    print(f"{method}: {model.score(test, test_labels):.1%}")

model.save("digits")
print(conmatch.load("digits").predict(test[:10]))
