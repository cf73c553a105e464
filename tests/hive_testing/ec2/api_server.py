"""The fake AWS endpoint, which checks and logs each request, and injects faults."""

import json
import re
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl

from hive_testing.ec2 import wire
from hive_testing.ec2.region import DEEP_LEARNING_AMI
from hive_testing.ec2.wire import ApiError

PRICES = {"g5.xlarge": 1.0, "g6.xlarge": 2.0, "p4d.24xlarge": 30.0, "p5.48xlarge": 50.0}
AMI_PARAMETER = r"/aws/service/deeplearning/ami/x86_64/base-oss-[\w.-]+/latest/ami-id"


class Call(NamedTuple):
    action: str
    request: dict
    user: str
    region: str


class ApiServer(ThreadingHTTPServer):
    def __init__(self, cloud):
        super().__init__(("127.0.0.1", 0), Handler)
        self.cloud = cloud
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._pages = {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, call):
        cloud = self.cloud
        cloud.before(call)
        try:
            with cloud.lock:
                cloud.calls.append(call)
                cloud.raise_fault(call, after=False)
                answer = self._dispatch(call)
                cloud.raise_fault(call, after=True)
                return answer
        finally:
            cloud.after(call)

    def _dispatch(self, call):
        service, operation = call.action.split(":")
        if service == "ec2":
            rest = self._pages.get(call.request.get("NextToken"))
            return self._page(operation, rest or self._call_region(call, operation))
        if service == "sts":
            account = self.cloud.account
            return {"Account": account, "Arn": f"arn:aws:iam::{account}:user/{call.user}"}
        return parameter(call.request) if service == "ssm" else products(call.request)

    def _call_region(self, call, operation):
        return self.cloud.in_region(call.region).answer(operation, call.request)

    def _page(self, operation, answer):
        size, shape = self.cloud.page_size, wire.model().operation_model(operation).output_shape
        if not size or not shape or "NextToken" not in shape.members:
            return answer
        [key] = [name for name, member in shape.members.items() if member.type_name == "list"]
        if len(answer[key]) <= size:
            return answer
        token = secrets.token_hex(8)
        self._pages[token] = {key: answer[key][size:]}
        return {key: answer[key][:size], "NextToken": token}


def parameter(request):
    if not re.fullmatch(AMI_PARAMETER, request["Name"]):
        raise ApiError("ParameterNotFound")
    return {"Parameter": {"Value": DEEP_LEARNING_AMI}}


def products(request):
    terms = {term["Field"]: term["Value"] for term in request["Filters"]}
    prices = [PRICES[terms["instanceType"]], 0] if terms["instanceType"] in PRICES else []
    dimensions = ({"priceDimensions": {"a": {"pricePerUnit": {"USD": f"{p:f}"}}}} for p in prices)
    return {
        "PriceList": [
            json.dumps({"terms": {"OnDemand": {"a": dimension}}}) for dimension in dimensions
        ]
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, f"{self.server.cloud.my_address}\n")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        scope = re.search(r"Credential=(\w+)/\d+/([\w-]+)/(\w+)/", self.headers["Authorization"])
        user, region, service = scope.groups()
        try:
            operation, request = self._read(service, body)
            answer = self.server.answer(Call(f"{service}:{operation}", request, user, region))
        except ApiError as error:
            self._send(error.status, write_error(service, error))
        except Exception as error:  # noqa: BLE001 - raised again when the test ends
            self.server.cloud.bugs.append(error)
            self._send(400, write_error(service, ApiError("StandInFailed", repr(error))))
        else:
            self._send(200, write_answer(service, operation, answer))

    def _read(self, service, body):
        if target := self.headers["X-Amz-Target"]:
            operation, request = target.rpartition(".")[2], json.loads(body)
            wire.check(service, operation, request)
            return operation, request
        form = dict(parse_qsl(body, keep_blank_values=True))
        return form["Action"], wire.read_request(form["Action"], form) if service == "ec2" else {}

    def _send(self, status, text):
        try:
            self.send_response(status)
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())
        except ConnectionError:
            self.close_connection = True

    def log_message(self, *_):
        """Log nothing, since `Cloud.calls` records every call."""


def write_answer(service, operation, answer):
    if service == "ec2":
        return wire.write_response(operation, answer)
    if service != "sts":
        return json.dumps(answer)
    fields = "".join(f"<{key}>{value}</{key}>" for key, value in answer.items())
    return f"<Response><{operation}Result>{fields}</{operation}Result></Response>"


def write_error(service, error):
    if service == "ec2":
        return wire.write_error(error)
    if service == "sts":
        return f"<ErrorResponse><Error><Code>{error.code}</Code></Error></ErrorResponse>"
    return json.dumps({"__type": error.code, "message": error.message})
