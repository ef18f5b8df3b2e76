"""ONNX Runtime. Only inference is timed: operands and results are bound beforehand."""

import os
from functools import partial

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import

import onnxruntime

from benchmarks.peers.base import THREADS
from benchmarks.peers.onnx_model import OnnxPeer, element_type, empty_like


class OnnxRuntime(OnnxPeer):
    def bind(self, spelled):
        model = self.model(spelled)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        # Bound by address, as `run` takes no bfloat16 or 8-bit floats; so `self` must keep the arrays alive.
        binding = session.io_binding()
        self.inputs = [self.array(x) for x in self.operands]
        self.outputs = [empty_like(info) for info in model.graph.output]
        for bind, infos, arrays in [
            (binding.bind_input, model.graph.input, self.inputs),
            (binding.bind_output, model.graph.output, self.outputs),
        ]:
            for info, x in zip(infos, arrays):
                bind(info.name, "cpu", 0, element_type(x.dtype), x.shape, x.ctypes.data)
        return partial(session.run_with_iobinding, binding), lambda _: self.outputs
