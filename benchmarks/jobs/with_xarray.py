"""xarray's own `coarsen` and `rolling`, which skip NaN. bottleneck makes some faster and some slower."""

import xarray

from benchmarks.jobs.labelled import on_data_array
from benchmarks.peers.base import Peer


class Xarray(Peer):
    uses_bottleneck = False

    def _reduced(self, windows, statistic, dims):
        xarray.set_options(use_bottleneck=self.uses_bottleneck)
        return on_data_array(lambda x: getattr(windows(x), statistic)(), dims)

    def coarsen(self, statistic, dims, window):
        return self._reduced(lambda x: x.coarsen(window, boundary="trim"), statistic, dims)

    def moving(self, statistic, dims, window):
        return self._reduced(lambda x: x.rolling(window, min_periods=1), statistic, dims)


class WithBottleneck(Xarray):
    uses_bottleneck = True
