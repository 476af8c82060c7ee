"""Serialise a graph to the bytes of an ONNX file."""

from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, ValueInfoProto, helper, numpy_helper

from torchml import __version__
from torchml.export._graph import Operation
from torchml.export._tensor import Tensor

ML_DOMAIN, ML_OPERATORS = "ai.onnx.ml", ("TreeEnsemble", "LabelEncoder")
# The first release of ONNX with trees in float64, 1.16, has these versions.
IR_VERSION, OPSETS = 10, {"": 21, ML_DOMAIN: 5}
MOST_BYTES = 2**31 - 1  # the size limit of a protocol buffer


def serialise(result: Tensor, output: str, metadata: dict[str, str]) -> bytes:
    """Return the model whose one output is `result`."""
    operations = result.graph.needed_for(result.place)
    inputs = {place: op.attributes for place, op in operations.items() if op.kind == "input"}
    names = {place: str(place) for place in operations} | {result.place: output}
    taken = {own["name"] for own in inputs.values()}
    for place in names:
        while names[place] in taken:  # a user's column can have any name
            names[place] += "_"
    names |= {place: own["name"] for place, own in inputs.items()}

    model = helper.make_model(
        helper.make_graph(
            [],
            "torchml",
            [_declare(**own) for own in inputs.values()],
            [_declare(names[result.place], result.like)],
        ),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        producer_name="torchml",
        producer_version=__version__,
    )
    helper.set_model_props(model, metadata)
    size = 0
    for place, operation in operations.items():
        if operation.kind == "constant":
            tensor = numpy_helper.from_array(operation.attributes["value"], names[place])
            model.graph.initializer.append(tensor)
            size += tensor.ByteSize()
        elif operation.kind != "input":
            model.graph.node.append(node := _node(operation, names[place], names))
            size += node.ByteSize()
        if size > MOST_BYTES:
            raise ValueError(
                "The model is too large for an ONNX file, which holds 2 GB. Export fewer levels, "
                "or a DecisionTreeRegressor with max_leaf_nodes."
            )
    return model.SerializeToString()


def _declare(name: str, like: np.ndarray) -> ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(like.dtype)
    return helper.make_tensor_value_info(name, kind, ["rows", *like.shape[1:]])


def _node(operation: Operation, name: str, names: dict[int, str]) -> NodeProto:
    kind, operands, attributes = operation
    domain = ML_DOMAIN if kind in ML_OPERATORS else None
    node = helper.make_node(kind, [names[place] for place in operands], [name], domain=domain)
    node.attribute.extend(_attribute(*item) for item in attributes.items())
    return node


def _attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, np.dtype):
        value = helper.np_dtype_to_tensor_dtype(value)
    elif isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif isinstance(value, list) and isinstance(value[0], int):
        # `make_attribute` would check the type of every item, and there can be millions.
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
    return helper.make_attribute(name, value)
