"""Stands in for a step on a GPU. While a log is recorded, it also marks each step of training."""

import hashlib
import os
import time

_BLOCK = bytes(100_000)


def work(seconds, is_training=True):
    if os.environ.get("CORPUS_MARKS"):
        time.sleep(seconds)
        os.write(1, b"\0" * is_training)
    else:
        for _ in range(round(seconds * 5000 * float(os.environ.get("CORPUS_SCALE", 1)))):
            hashlib.sha1(_BLOCK).digest()
