"""A LiteRT file's large matrices in int8, with a scale for each row.

LiteRT then multiplies in int8, and quantises the activations as it runs. The converter's own option
for this crashes on a loop within a branch.
"""

import copy
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

Op, Type = schema.BuiltinOperator, schema.TensorType

_LEAST_SIZE = 4096  # of a matrix that is worth it
_PER_ROW_VERSION = 12  # of the op for a product
_PLACE_OF_MATRIX = {Op.FULLY_CONNECTED: 1, Op.GATHER: 0}


def in_int8(content: bytes) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    editor = _Editor(model)
    for graph in model.subgraphs:
        editor.edit(graph)
    used = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors}
    for number in {number for number, _ in editor.rounded} - used:
        model.buffers[number].data = None
    builder = _Builder(len(content) // 3)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class _Builder(flatbuffers.Builder):
    """It stores equal vectors once, such as a matrix's scales, which each branch repeats."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._offsets: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        if (key := (x.dtype.str, x.tobytes())) not in self._offsets:
            self._offsets[key] = super().CreateNumpyVector(x)
        return self._offsets[key]


class _Editor:
    def __init__(self, model: Any) -> None:
        self.model = model
        # For a buffer of floats and its rows: the buffers of its int8 values, and of their scales.
        self.rounded: dict[tuple[int, int], tuple[int, int]] = {}

    def edit(self, graph: Any) -> None:
        operators, graph.operators, replaced = graph.operators or [], [], set()
        for op in operators:
            code = self.model.operatorCodes[op.opcodeIndex]
            place = _PLACE_OF_MATRIX.get(code.builtinCode)
            if place is None or not self._is_large(matrix := graph.tensors[op.inputs[place]]):
                graph.operators.append(op)
            elif code.builtinCode == Op.FULLY_CONNECTED:
                code.version = max(code.version, _PER_ROW_VERSION)
                replaced.add(op.inputs[place])
                self._multiply(graph, op, matrix)
            elif op.builtinOptions.axis or op.builtinOptions.batchDims:
                graph.operators.append(op)
            else:
                replaced.add(op.inputs[place])
                self._look_up(graph, op, matrix)
        still_read = {index for op in graph.operators for index in op.inputs}
        for index in replaced - still_read - set(graph.outputs):
            graph.tensors[index] = schema.TensorT()
        for tensor in graph.tensors:  # they take as much room as a small model's weights
            tensor.name = None

    def _is_large(self, tensor: Any) -> bool:
        is_constant = self.model.buffers[tensor.buffer].data is not None
        is_matrix = is_constant and tensor.type == Type.FLOAT32 and len(tensor.shape) == 2
        return bool(is_matrix and np.prod(tensor.shape) >= _LEAST_SIZE)

    def _multiply(self, graph: Any, op: Any, matrix: Any) -> None:
        values, scales = self._round(matrix)
        op.inputs = [op.inputs[0], _new(graph, matrix, Type.INT8, values), *op.inputs[2:]]
        by_row = graph.tensors[-1].quantization = schema.QuantizationParametersT()
        by_row.scale = self.model.buffers[scales].data.view("float32")
        by_row.zeroPoint = np.zeros(matrix.shape[0], "int64")
        op.builtinOptions.asymmetricQuantizeInputs = True
        graph.operators.append(op)

    def _look_up(self, graph: Any, op: Any, matrix: Any) -> None:
        """Gather the rows and their scales, and multiply the two."""
        (values, scales), output = self._round(matrix), graph.tensors[op.outputs[0]]
        table, rows = _new(graph, matrix, Type.INT8, values), _new(graph, output, Type.INT8)
        column, factors = _new(graph, matrix, buffer=scales, width=1), _new(graph, output, width=1)
        floats = _new(graph, output)
        for source, target in (table, rows), (column, factors):
            graph.operators.append(gather := copy.copy(op))
            gather.inputs, gather.outputs = [source, op.inputs[1]], [target]
        graph.operators.append(self._op(Op.CAST, [rows], [floats]))
        graph.operators.append(product := self._op(Op.MUL, [floats, factors], op.outputs))
        product.builtinOptions = schema.MulOptionsT()
        product.builtinOptionsType = schema.BuiltinOptions.MulOptions

    def _round(self, matrix: Any) -> tuple[int, int]:
        if (key := (matrix.buffer, matrix.shape[0])) not in self.rounded:
            floats = self.model.buffers[matrix.buffer].data.view("float32").reshape(matrix.shape)
            scales = np.maximum(np.abs(floats).max(axis=1, keepdims=True), 1e-20) / 127
            for values in np.rint(floats / scales).astype("int8"), scales:
                self.model.buffers.append(schema.BufferT())
                self.model.buffers[-1].data = values.ravel().view("uint8")
            self.rounded[key] = len(self.model.buffers) - 2, len(self.model.buffers) - 1
        return self.rounded[key]

    def _op(self, kind: int, inputs: list[int], outputs: list[int]) -> Any:
        codes, op = self.model.operatorCodes, schema.OperatorT()
        if kind not in [code.builtinCode for code in codes]:
            codes.append(schema.OperatorCodeT())
            codes[-1].builtinCode = codes[-1].deprecatedBuiltinCode = kind
        op.opcodeIndex = [code.builtinCode for code in codes].index(kind)
        op.inputs, op.outputs = inputs, outputs
        return op


def _new(
    graph: Any, like: Any, kind: int = Type.FLOAT32, buffer: int = 0, width: int | None = None
) -> int:
    """A new tensor's index. Buffer 0 is always empty."""
    graph.tensors.append(tensor := copy.copy(like))
    tensor.type, tensor.buffer = kind, buffer
    if width:
        tensor.shape = [*like.shape[:-1], width]
        if like.shapeSignature is not None:
            tensor.shapeSignature = [*like.shapeSignature[:-1], width]
    return len(graph.tensors) - 1
