"""OpenCV, on its own threads. Its default border is NumPy's "reflect"."""

import cv2
import numpy as np

from benchmarks.jobs.pyramids import repeated
from benchmarks.jobs.sampling import DEVIATION, MEAN, scaled, square
from benchmarks.peers.base import Peer, Unsupported

_FLAGS = {"linear": cv2.INTER_LINEAR, "nearest": cv2.INTER_NEAREST, "area": cv2.INTER_AREA}


def _shrunk(x, factor):
    return cv2.resize(x, (x.shape[1] // factor, x.shape[0] // factor), interpolation=cv2.INTER_AREA)


class OpenCv(Peer):
    def pyramid(self, levels):
        if len(self.shape) > 2:
            raise Unsupported("volumes")
        return repeated(lambda x: _shrunk(x, 2), levels)

    def median(self, size):
        if size > 5 and self.operands[0].dtype != np.uint8:
            raise Unsupported("large medians of anything but bytes")
        return lambda x: cv2.medianBlur(x, size)

    def box(self, size):
        return lambda x: cv2.blur(x, (size, size))

    def blur(self, weights):
        if weights == (1, 4, 6, 4, 1):  # its own for this size, with a kernel of its own
            return lambda x: cv2.GaussianBlur(x, (5, 5), 0)
        line = np.float32(weights)
        return lambda x: cv2.sepFilter2D(x, -1, line, line)

    def dilate(self, footprint):
        kernel = footprint.astype(np.uint8)
        return lambda x: cv2.dilate(x, kernel)

    def deviation(self, size):
        def deviation(x):
            mean = cv2.blur(x, (size, size))
            return cv2.sqrt(
                cv2.absdiff(cv2.sqrBoxFilter(x, cv2.CV_32F, (size, size)), cv2.multiply(mean, mean))
            )

        return deviation

    def overview(self, size, nodata):
        def overview(x):
            valid = (x != nodata).astype(np.float32)
            total, share = _shrunk(x * valid, size), _shrunk(valid, size)
            mean = np.divide(total, share, out=np.full_like(total, nodata), where=share > 0)
            return mean.astype(x.dtype, copy=False)

        return overview

    def warp(self, axis, method):
        if axis:
            raise Unsupported("planes")
        columns_first = self.operands[1][..., ::-1].copy()
        return lambda x, _: cv2.remap(x, columns_first, None, _FLAGS[method])

    def resize(self, axes, scale, method):
        if axes != (0, 1):
            raise Unsupported("planes")
        size = scaled(self.shape, axes, scale)[::-1]
        return lambda x: cv2.resize(x, size, interpolation=_FLAGS[method])

    def model_input(self, side):
        def prepare(frame):
            small = cv2.resize(square(frame), (side, side)).astype(np.float32)
            return np.ascontiguousarray(((small / 255 - MEAN) / DEVIATION).transpose(2, 0, 1))

        return prepare
