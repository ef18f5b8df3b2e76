"""XNNPACK, through LiteRT. Only inference is timed: operands and results stay in LiteRT's own tensors."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from benchmarks.peers.base import THREADS, ArrayPeer, Unsupported
from benchmarks.peers.graph import Node


class Xnnpack(ArrayPeer):
    keeps_buffers = True

    def bind(self, spelled):
        self.tensors, self.operators, self.codes, self.buffers = [], [], [], [schema.BufferT()]
        inputs = [self.tensor(x.shape, x.dtype.name) for x in self.operands]
        result = spelled(*inputs)
        graph = schema.SubGraphT(self.tensors, [x.key for x in inputs], [result.key], self.operators)
        model = schema.ModelT(3, self.codes, [graph], buffers=self.buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        interpreter = Interpreter(model_content=bytes(builder.Output()), num_threads=THREADS)
        interpreter.allocate_tensors()
        for node, x in zip(inputs, self.operands):
            interpreter.set_tensor(node.key, x)
        return interpreter.invoke, lambda _: interpreter.get_tensor(result.key)

    def tensor(self, shape, dtype="float32", scale=1.0, zero_point=0):
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, dtype.upper()))
        if dtype in ("int8", "uint8"):
            tensor.quantization = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero_point])
        self.tensors.append(tensor)
        return Node(self, len(self.tensors) - 1)

    def constant(self, values):
        node = self.tensor(values.shape, values.dtype.name)
        self.tensors[node.key].buffer = len(self.buffers)
        self.buffers.append(schema.BufferT(values.view(np.uint8)))
        return node

    def shape_of(self, x):
        return self.tensors[x.key].shape

    def operator(self, name, inputs, result, options=None):
        code = getattr(schema.BuiltinOperator, name)
        operator = schema.OperatorT(len(self.codes), [x.key for x in inputs], [result.key])
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        self.codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code))
        self.operators.append(operator)
        return result

    def unary(self, name, x, options=None):
        return self.operator(name, [x], self.tensor(self.shape_of(x)), options)

    def arithmetic(self, name, x, y):
        result = self.tensor(np.broadcast_shapes(self.shape_of(x), self.shape_of(y)))
        return self.operator(name.upper(), [x, y], result, getattr(schema, f"{name}OptionsT")())

    def transpose(self, x, order):
        result = self.tensor([self.shape_of(x)[axis] for axis in order])
        return self.operator("TRANSPOSE", [x, self.constant(np.int32(order))], result)

    def pool(self, op, axes, window, stride, padding, channels_last=False):
        if axes != (1, 2):
            raise Unsupported("pools NHWC images only")
        options = schema.Pool2DOptionsT(
            schema.Padding.SAME if padding else schema.Padding.VALID, stride, stride, window, window
        )
        # Under a stride, SAME pads an even length by one cell less at the start.
        if padding and any((self.shape[axis] - 1) % stride for axis in axes):
            raise Unsupported("pads as SAME or not at all")

        def pool(x):
            batch, *plane, channels = self.shape_of(x)
            result = self.tensor(
                [batch, *((n + 2 * padding - window) // stride + 1 for n in plane), channels]
            )
            source, target = self.tensors[x.key], self.tensors[result.key]
            target.type, target.quantization = source.type, source.quantization
            return self.operator({"max": "MAX_POOL_2D", "mean": "AVERAGE_POOL_2D"}[op], [x], result, options)

        return pool

    def global_mean(self, axes):
        shape = [1 if axis in axes else length for axis, length in enumerate(self.shape)]
        options = schema.ReducerOptionsT(keepDims=True)
        return lambda x: self.operator(
            "MEAN", [x, self.constant(np.int32(axes))], self.tensor(shape), options
        )

    def gather(self, axis):
        raise Unsupported("has no gather")

    def convert(self, dtype):
        if self.operands[0].dtype.name != "uint8":
            raise Unsupported("LiteRT hands no other plain cast to XNNPACK")
        return self.float32

    def quantize(self, storage, scale, zero_point):
        return lambda x: self.operator(
            "QUANTIZE", [x], self.tensor(self.shape_of(x), storage, scale, zero_point)
        )

    def with_scale(self, q, scale):
        if not self.tensors[q.key].quantization:
            raise Unsupported("quantized inputs have 8 bits")
        self.tensors[q.key].quantization.scale = [scale]
        return q

    def dequantize(self, scale):
        return lambda q: self.float32(self.with_scale(q, scale))

    def requantize(self, source_scale, **target):
        return lambda q: self.quantize(**target)(self.with_scale(q, source_scale))

    def float32(self, x):
        return self.unary("DEQUANTIZE", x)

    def tanh(self, x):
        return self.unary("TANH", x)

    def sigmoid(self, x):
        return self.unary("LOGISTIC", x)

    def gelu(self, x):
        return self.unary("GELU", x, schema.GeluOptionsT())
