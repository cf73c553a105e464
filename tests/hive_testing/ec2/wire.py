"""Reads, checks and writes EC2's wire format, using botocore's model of the service."""

import functools
from datetime import datetime
from xml.sax.saxutils import escape

import botocore.session
from botocore.validate import ParamValidator

# The model's lists of these lag behind what EC2 takes.
OPEN_ENUMS = {"NetworkInterfaceType", "InstanceType"}
SCALARS = {
    "integer": int,
    "long": int,
    "boolean": "true".__eq__,
    "timestamp": datetime.fromisoformat,
}


class ApiError(Exception):
    def __init__(self, code, message="", status=400):
        super().__init__(code, message)
        self.code, self.message, self.status = code, message or code, status


@functools.cache
def session():
    return botocore.session.Session()


@functools.cache
def model(service="ec2"):
    return session().get_service_model(service)


def read_request(operation, form):
    """Parse a query's parameters, and fail an assertion if EC2 would not understand them."""
    shape = model().operation_model(operation).input_shape
    unread = {key: value for key, value in form.items() if key not in ("Action", "Version")}
    parameters = _read(shape, "", unread) or {}
    assert not unread, f"{operation} has no parameters {list(unread)}"
    check("ec2", operation, parameters)
    return parameters


def check(service, operation, parameters):
    shape = model(service).operation_model(operation).input_shape
    report = ParamValidator().validate(parameters, shape)
    assert not report.has_errors(), report.generate_report()


def _read(shape, prefix, form):
    if prefix and not any(key == prefix or key.startswith(f"{prefix}.") for key in form):
        return None
    if shape.type_name == "structure":
        members = {
            name: _read(member, f"{prefix}.{_query_name(name, member)}".lstrip("."), form)
            for name, member in shape.members.items()
        }
        return {name: value for name, value in members.items() if value is not None}
    if shape.type_name == "list":
        items = []
        while (item := _read(shape.member, f"{prefix}.{len(items) + 1}", form)) is not None:
            items.append(item)
        return items
    text = form.pop(prefix)
    choices = shape.metadata.get("enum") if shape.name not in OPEN_ENUMS else None
    assert not choices or text in choices, f"{prefix} cannot be {text}"
    return SCALARS.get(shape.type_name, str)(text)


def _query_name(name, shape):
    name = shape.serialization.get("queryName") or shape.serialization.get("name", name)
    return name[0].upper() + name[1:]


def write_response(operation, answer):
    shape = model().operation_model(operation).output_shape
    return f"<{operation}Response>{_write(shape, answer) if shape else ''}</{operation}Response>"


def _write(shape, value):
    if shape.type_name == "structure":
        return "".join(
            _element(member.serialization.get("name", name), member, value[name])
            for name, member in shape.members.items()
            if value.get(name) is not None
        )
    if shape.type_name == "list":
        return "".join(_element("item", shape.member, item) for item in value)
    if shape.type_name == "timestamp":
        return value.isoformat()
    return str(value).lower() if shape.type_name == "boolean" else escape(str(value))


def _element(name, shape, value):
    return f"<{name}>{_write(shape, value)}</{name}>"


def write_error(error):
    fields = f"<Code>{error.code}</Code><Message>{escape(error.message)}</Message>"
    return f"<Response><Errors><Error>{fields}</Error></Errors></Response>"
