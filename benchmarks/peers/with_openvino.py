"""OpenVINO. Only inference is timed: operands and results stay in the request's own tensors."""

import openvino

from benchmarks.peers.base import THREADS
from benchmarks.peers.onnx_model import OnnxPeer, empty_like

CORE = openvino.Core()
# Left alone, OpenVINO computes in bfloat16 where the CPU can.
SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",
    "PERFORMANCE_HINT": "LATENCY",
    "INFERENCE_NUM_THREADS": THREADS,
}


class OpenVino(OnnxPeer):
    def bind(self, spelled):
        model = self.model(spelled)
        compiled = CORE.compile_model(CORE.read_model(model.SerializeToString()), "CPU", SETTINGS)
        request = compiled.create_infer_request()
        for tensor, x in zip(request.input_tensors, self.operands):
            tensor.data[:] = x.view(tensor.data.dtype)
        outputs = [empty_like(info) for info in model.graph.output]

        def results(_):
            return [tensor.data.view(y.dtype) for tensor, y in zip(request.output_tensors, outputs)]

        return lambda: request.infer(share_outputs=True), results
