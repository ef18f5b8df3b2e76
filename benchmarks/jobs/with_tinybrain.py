"""tinybrain's pyramids. It gets the Fortran order that it prefers, by an untimed transpose."""

from functools import partial

import numpy as np
import tinybrain

from benchmarks.peers.base import Peer, Spelling, Unsupported


class Tinybrain(Peer):
    def _halving(self, function, **options):
        rank = len(self.shape)
        return Spelling(
            partial(function, factor=(2,) * rank, **options),
            np.transpose,
            lambda levels: [x.reshape(x.shape[:rank]).T for x in levels],
        )

    def label_pyramid(self, levels):
        return self._halving(tinybrain.downsample_segmentation, num_mips=levels)

    def pyramid(self, levels):
        return self._halving(tinybrain.downsample_with_averaging, num_mips=levels)

    def overview(self, size, nodata):
        if (size, nodata) != (2, 0):
            raise Unsupported("it skips only zeros, in blocks of 2")
        return self._halving(tinybrain.downsample_with_averaging, sparse=True)
