"""XLA's protobuf messages, with only the fields that hive uses.

Only field numbers are sent, so the names are hive's own. The classes are built at run time in a
separate descriptor pool, so they suit any protobuf runtime and never clash with TensorFlow's.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from hive.core import InputError

_PACKAGE = "hive.profiler"

# Each field is "number name type". A nested message is declared as bytes where it is parsed later
# or never, and a map is declared as its list of entries.
_MESSAGES = {
    "ProfileRequest": """1 duration_ms uint64, 4 opts Options, 5 repository_root string,
        6 session_id string, 7 host_name string, 9 emit_xspace bool""",
    "Options": """1 include_dataset_ops bool, 2 host_tracer_level uint32,
        3 device_tracer_level uint32, 5 version uint32, 7 enable_hlo_proto bool,
        8 start_timestamp_ns uint64, 9 duration_ms uint64""",
    "ProfileResponse": "7 empty_trace bool, 8 xspace bytes",
    "TerminateRequest": "1 session_id string",
    "MonitorRequest": "1 duration_ms uint64, 2 level int32, 3 timestamp bool",
    "MonitorResponse": "1 text string, 10 result MonitorResult",
    "MonitorResult": "1 detail int32, 2 idle_pct double, 3 matrix_pct double, 4 step_ms double",
    "Space": "1 planes bytes[], 2 errors string[], 3 warnings string[]",
    "Plane": """2 name string, 3 lines bytes[], 4 event_types EventTypeEntry[],
        5 stat_types StatTypeEntry[], 6 stats Stat[]""",
    "Line": "1 id int64, 2 name string, 3 timestamp_ns int64, 4 events Event[]",
    "Event": "1 type int64, 2 offset_ps int64, 3 duration_ps int64, 4 stats Stat[]",
    "Stat": "1 type int64, 3 unsigned uint64, 4 signed int64, 5 text bytes, 7 reference uint64",
    "EventTypeEntry": "1 key int64, 2 value EventType",
    "EventType": "2 name bytes, 4 display_name bytes, 5 stats Stat[]",
    "StatTypeEntry": "1 key int64, 2 value StatType",
    "StatType": "2 name bytes",
}


def _field(declaration: str) -> descriptor_pb2.FieldDescriptorProto:
    number, name, kind = declaration.split()
    field = descriptor_pb2.FieldDescriptorProto(name=name, number=int(number))
    field.label = field.LABEL_REPEATED if kind.endswith("[]") else field.LABEL_OPTIONAL
    kind = kind.removesuffix("[]")
    if kind in _MESSAGES:
        field.type, field.type_name = field.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"
    else:
        field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    return field


def _build_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="hive.proto", package=_PACKAGE, syntax="proto3")
    for name, fields in _MESSAGES.items():
        file.message_type.add(name=name, field=map(_field, fields.split(",")))
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return {name: classes[f"{_PACKAGE}.{name}"] for name in _MESSAGES}


_CLASSES = _build_classes()


def encode(message: str, /, **fields: object) -> bytes:
    """Serialize a message of the named type with the given fields."""
    return bytes(_CLASSES[message](**fields).SerializeToString())


def decode(message: str, data: bytes) -> Any:
    """Parse a message of the named type, or raise `InputError` if the data is damaged."""
    try:
        return _CLASSES[message].FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        raise InputError("its protobuf data is cut off or damaged") from error
