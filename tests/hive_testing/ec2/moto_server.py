"""moto's server, on a thread of the test process."""

import copy
import functools
import logging
import os

from botocore import xform_name
from botocore.config import Config

from hive_testing.ec2 import wire

ACCOUNT = "123456789012"

# hive describes far more often than it changes anything, and moto is slow to describe.
_descriptions = {}


@functools.cache
def url():
    os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    return "http://{}:{}".format(*server.get_host_and_port())


@functools.cache
def client(region, service="ec2"):
    moto = wire.session().create_client(
        service,
        region,
        endpoint_url=url(),
        aws_access_key_id="moto",
        aws_secret_access_key="moto",
        config=Config(retries={"max_attempts": 0}),
    )
    moto.meta.events.register("before-call", _forget_descriptions_on_change)
    return moto


def _forget_descriptions_on_change(model, **_):
    if not model.name.startswith("Describe"):
        _descriptions.clear()


def call(region, operation, request):
    method = getattr(client(region), xform_name(operation))
    if not operation.startswith("Describe"):
        return method(**request)
    key = region, operation, repr(request)
    if key not in _descriptions:
        _descriptions[key] = method(**request)
    return copy.deepcopy(_descriptions[key])


def forget_instances(region):
    from moto.ec2 import ec2_backends

    backend = ec2_backends[ACCOUNT][region]
    for instance in backend.all_instances():
        backend.tags.pop(instance.id, None)  # moto reads every tag to describe any resource.
    backend.reservations.clear()
    _descriptions.clear()


def reset():
    from moto.ec2 import ec2_backends

    ec2_backends.reset()
    _descriptions.clear()
