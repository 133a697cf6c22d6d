"""Typed records, and their one serialised form: a list of NumPy arrays.

The first array of a packet is the record as JSON. Each array field in that JSON is
the position of its data in the packet. Messages, checkpoints and saved models all take
this form, so nothing is ever pickled.
"""

import inspect
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
)
from safetensors import SafetensorError
from safetensors.numpy import load, save

Packet = list[NDArray[Any]]


def _store(array: NDArray[Any], info: SerializationInfo) -> int:
    packet: Packet = info.context  # type: ignore[assignment]
    packet.append(np.asarray(array, order="C"))
    return len(packet) - 1


def _fetch(value: object, info: ValidationInfo) -> NDArray[Any]:
    if info.context is not None:
        if not isinstance(value, int) or not 0 < value < len(info.context):
            raise ValueError("refers to an array that is not there")
        value = info.context[value]
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        raise ValueError("is not an array of numbers")
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        raise ValueError("holds values that are not finite")
    return value


Array = Annotated[NDArray[Any], PlainValidator(_fetch), PlainSerializer(_store)]
Weights = dict[str, Array]


class Record(BaseModel):
    """A validated bundle of JSON values, finite arrays and other records."""

    model_config = ConfigDict(
        extra="forbid", hide_input_in_errors=True, defer_build=True, cache_strings="keys"
    )

    def __init_subclass__(cls, **options: Any) -> None:
        """Make an empty default anew for each record. pydantic's deep copy takes far longer."""
        super().__init_subclass__(**options)
        for name in inspect.get_annotations(cls):
            if type(default := vars(cls).get(name)) in (list, dict) and not default:
                setattr(cls, name, Field(default_factory=type(default)))

    def pack(self) -> Packet:
        """Serialise this record."""
        packet: Packet = [np.empty(0)]
        packet[0] = np.frombuffer(self.model_dump_json(context=packet).encode(), np.uint8)
        return packet

    @classmethod
    def unpack(cls, packet: Packet) -> Self:
        """Read a packet, raising `ValueError` unless it holds a record of this class."""
        if not packet:
            raise ValueError("it is empty")
        try:
            return cls.model_validate_json(packet[0].tobytes(), context=packet)
        except ValidationError as error:
            raise ValueError(problems(error)) from None


def to_bytes(packet: Packet) -> bytes:
    """Join a packet's arrays, for a pipe or an HTTP body."""
    return save({str(position): array for position, array in enumerate(packet)})


def from_bytes(content: bytes) -> Packet:
    """Undo `to_bytes`. A damaged packet comes out empty."""
    try:
        arrays = load(content)
        return [arrays[str(position)] for position in range(len(arrays))]
    except (SafetensorError, KeyError):
        return []


def problems(error: ValidationError) -> str:
    """Say what failed validation, by field name and without the offending values."""
    return "; ".join(
        f"{'.'.join(map(str, found['loc']))}: {found['msg']}".removeprefix(": ").replace(
            "Value error, ", ""
        )
        for found in error.errors()
    )
