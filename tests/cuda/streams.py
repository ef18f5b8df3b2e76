"""Each row's own way to use side streams, graphs and a second GPU, so that one test serves all."""

import contextlib

import pytest


class OnSimulator:
    def __init__(self, backend):
        from tests.cuda import stand_in

        self.simulator, self.side = backend.simulator, stand_in.stream_on(0, 1)

    def on_side_stream(self):
        return self.simulator.on_stream(self.side)

    def keep_busy(self):
        pass

    def capture(self, function):
        """Call it on the side stream. It gives the result, and a function that replays the graph."""
        with self.simulator.capturing(self.side) as graph:
            result = function()
        return result, lambda: self.simulator.GPU.replay(graph)

    def to_second_device(self, x):
        return self.simulator.upload(x, 1)

    def ordinal(self, x):
        return x.ordinal


class OnCuPy:
    def __init__(self, backend):
        self.cupy = backend.xp
        self.side = self.cupy.cuda.Stream(non_blocking=True)
        self.pool = self.cupy.cuda.MemoryPool()  # a graph's temporaries must go to no one else
        source = """extern "C" __global__ void spin() {
            for (long long start = clock64(); clock64() - start < 200000000;) {}
        }"""
        self.spin = self.cupy.RawKernel(source, "spin")

    @contextlib.contextmanager
    def on_side_stream(self):
        self.cupy.cuda.Device().synchronize()
        with self.side:
            yield
        self.side.synchronize()

    def keep_busy(self):
        """Holds up the current stream for about a tenth of a second."""
        self.spin((1,), (1,), ())

    def is_busy(self):
        return not self.side.done

    def capture(self, function):
        self.side.begin_capture()
        try:
            with self.cupy.cuda.using_allocator(self.pool.malloc):
                result = function()
        finally:
            graph = self.side.end_capture()
        return result, lambda: graph.launch(self.side)

    def to_second_device(self, x):
        if self.cupy.cuda.runtime.getDeviceCount() < 2:
            pytest.skip("needs two GPUs")
        with self.cupy.cuda.Device(1):
            return self.cupy.asarray(x)

    def ordinal(self, x):
        return x.device.id


class OnTorch:
    def __init__(self, backend):
        self.torch, self.cuda = backend.xp, backend.xp.cuda
        self.side = self.cuda.Stream()

    @contextlib.contextmanager
    def on_side_stream(self):
        self.cuda.synchronize()
        with self.cuda.stream(self.side):
            yield
        self.side.synchronize()

    def keep_busy(self):
        self.cuda._sleep(200_000_000)

    def is_busy(self):
        return not self.side.query()

    def capture(self, function):
        graph = self.cuda.CUDAGraph()
        with self.cuda.graph(graph, stream=self.side):
            result = function()
        return result, graph.replay

    def to_second_device(self, x):
        if self.cuda.device_count() < 2:
            pytest.skip("needs two GPUs")
        return self.torch.tensor(x, device="cuda:1")

    def ordinal(self, x):
        return x.device.index


BY_ROW = {"cuda-host": OnSimulator, "cupy": OnCuPy, "torch-cuda": OnTorch}
