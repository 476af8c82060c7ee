"""A list of ONNX operations, in which nothing is stored or computed twice."""

import hashlib
import pickle
from typing import Any, NamedTuple


class Operation(NamedTuple):
    """One node of the graph. Other nodes refer to its result by its index, called its place."""

    kind: str  # an ONNX operator, or else "input" or "constant"
    operands: tuple[int, ...]
    attributes: dict[str, Any]


class Graph:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self._places: dict[bytes, int] = {}

    def add(self, kind: str, *operands: int, **attributes: Any) -> int:
        """Return the place of an operation, which is appended unless it is there already."""
        operation = Operation(kind, operands, attributes)
        key = hashlib.sha256(pickle.dumps(operation)).digest()
        if key not in self._places:
            self._places[key] = len(self.operations)
            self.operations.append(operation)
        return self._places[key]

    def needed_for(self, result: int) -> dict[int, Operation]:
        """Return, in order, the inputs and the operations that a result depends on."""
        needed = {result}
        for place in range(result, -1, -1):
            if place in needed:
                needed.update(self.operations[place].operands)
        return {
            place: operation
            for place, operation in enumerate(self.operations)
            if place in needed or operation.kind == "input"
        }
