"""How many of a digit model's samples an SVM recognises.

usage: python scripts/bench/digits.py MODEL [--steps 1 4] [--guidance 0 2]

The SVM is scikit-learn's default one, trained on the real digits. A sample counts if its best class gets a calibrated
probability over 0.8.
A second one tells upright digits from those that are upside down.
"""

import argparse
import itertools

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.svm import SVC

import imgflow

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model")
parser.add_argument("--n", type=int, default=1000)
parser.add_argument("--steps", type=int, nargs="+", default=[None])
parser.add_argument("--guidance", type=float, nargs="+", default=[None])
args = parser.parse_args()

digits, model = load_digits(), imgflow.load(args.model)
svm = CalibratedClassifierCV(SVC(), ensemble=False).fit(digits.data / 16, digits.target)
both_ways = np.concatenate([digits.images, digits.images[:, ::-1]]).reshape(-1, 64) / 16
orientation = SVC().fit(both_ways, np.arange(len(both_ways)) < len(digits.images))
for steps, guidance in itertools.product(args.steps, args.guidance):
    samples = model.sample(args.n, steps, guidance=guidance).flatten(1).numpy() / 255
    beliefs = svm.predict_proba(samples)
    recognised, classes = beliefs.max(1) > 0.8, beliefs.argmax(1)
    line = f"steps={steps} guidance={guidance}: {recognised.mean():.1%} recognised"
    line += f", by class {np.bincount(classes[recognised], minlength=10).tolist()}"
    line += f", {orientation.predict(samples).mean():.1%} upright"
    if model.classes:
        line += f", {(classes == np.arange(args.n) % 10).mean():.1%} of the class asked for"
    print(line)
