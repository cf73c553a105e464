"""Runs an `up` that a test kills. The slow imports happen here, so that each fork is quick."""

import os

import boto3  # noqa: F401

from hive.cluster import Cluster
from hive.cluster.providers.ec2 import aws, provider  # noqa: F401
from hive_testing.ec2.wire import ApiError

NEVER_ARRIVED = ApiError("RequestNeverArrived")

for service in ("ec2", "sts", "ssm", "pricing"):
    aws._models().load_service_model(service, "service-2", api_version=None)
aws._models().load_data_with_path("endpoints")


def up(values, variables):
    os.environ.clear()
    os.environ.update(variables)
    Cluster.from_dict(values).up(wait=False)
