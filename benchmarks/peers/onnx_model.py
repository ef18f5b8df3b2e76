"""Each op as an ONNX model, for ONNX Runtime and OpenVINO."""

import math

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper, shape_inference

from benchmarks.peers.base import ArrayPeer, Spelling, channel_orders, has_channels_last, unpooled_shape
from benchmarks.peers.graph import Node

OPSET, IR_VERSION = 21, 10


def element_type(dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def empty_like(info: ValueInfoProto) -> np.ndarray:
    tensor = info.type.tensor_type
    return np.empty(
        [d.dim_value for d in tensor.shape.dim], helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    )


class OnnxPeer(ArrayPeer):
    keeps_buffers = True

    def model(self, spelled: Spelling) -> ModelProto:
        self.nodes, self.constants = [], []
        inputs = [
            helper.make_tensor_value_info(f"input{i}", element_type(x.dtype), x.shape)
            for i, x in enumerate(self.operands)
        ]
        results = spelled(*(Node(self, info.name) for info in inputs))
        results = results if isinstance(results, tuple) else [results]
        outputs = [helper.make_empty_tensor_value_info(result.key) for result in results]
        graph = helper.make_graph(self.nodes, "workload", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        )

    def name_of(self, value) -> str:
        if isinstance(value, Node):
            return value.key
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"node{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, [self.name_of(x) for x in inputs], names, **attributes))
        return Node(self, names[0]) if outputs == 1 else tuple(Node(self, name) for name in names)

    arithmetic = node

    def transpose(self, x, order):
        return self.node("Transpose", x, perm=order)

    def pool(self, op, axes, window, stride, padding, channels_last=False):
        name, rank = {"max": "MaxPool", "mean": "AveragePool"}[op], len(axes)
        geometry = {"kernel_shape": [window] * rank, "strides": [stride] * rank, "pads": [padding] * 2 * rank}
        if not has_channels_last(axes):
            return lambda x: self.node(name, x, **geometry)
        there, back = channel_orders(axes)
        return lambda x: self.transpose(self.node(name, self.transpose(x, there), **geometry), back)

    def global_mean(self, axes):
        if has_channels_last(axes):
            return lambda x: self.node("ReduceMean", x, axes)
        return lambda x: self.node("GlobalAveragePool", x)

    def argmax_pool(self, window):
        plane = math.prod(self.shape[2:])
        # ONNX counts positions from the start of the whole tensor.
        starts = plane * np.arange(math.prod(self.shape[:2])).reshape(*self.shape[:2], 1, 1)

        def argmax(x):
            values, indices = self.node(
                "MaxPool", x, outputs=2, kernel_shape=[window] * 2, strides=[window] * 2
            )
            return values, indices - starts

        return argmax

    def unpool(self, window):
        shape, flat = unpooled_shape(self.shape, window), (*self.shape[:2], -1)

        def unpool(values, indices):
            operands = self.node("ConstantOfShape", shape), indices, values
            planes = self.node("ScatterElements", *(self.node("Reshape", x, flat) for x in operands), axis=2)
            return self.node("Reshape", planes, shape)

        return unpool

    def gather(self, axis):
        return lambda x, indices: self.node("Gather", x, indices, axis=axis)

    def gather_elements(self, axis):
        return lambda x, indices: self.node("GatherElements", x, indices, axis=axis)

    def gather_nd(self):
        return lambda x, indices: self.node("GatherND", x, indices)

    def bags(self, op):
        gather = self.gather(0)
        return lambda table, indices: self.node(
            f"Reduce{op.title()}", gather(table, indices), [1], keepdims=0
        )

    def convert(self, dtype):
        return lambda x: self.node("Cast", x, to=element_type(dtype))

    def quantize(self, storage, scale, zero_point, **granularity):
        scale, zero_point = np.float32(scale), np.full(np.shape(scale), zero_point, storage)
        return lambda x: self.node("QuantizeLinear", x, scale, zero_point, **granularity)

    def quantize_rows(self, scale):
        return self.quantize("int8", scale, 0, axis=0)

    def quantize_blocks(self, scale, block):
        return self.quantize("int8", scale, 0, axis=1, block_size=block)

    def dequantize(self, scale):
        return lambda q: self.node("DequantizeLinear", q, np.float32(scale))

    def float32(self, x):
        return self.node("Cast", x, to=TensorProto.FLOAT)

    def tanh(self, x):
        return self.node("Tanh", x)

    def sigmoid(self, x):
        return self.node("Sigmoid", x)

    def erf(self, x):
        return self.node("Erf", x)

    def gelu(self, x):
        return self.node("Gelu", x)
