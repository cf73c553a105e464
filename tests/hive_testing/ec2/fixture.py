"""The fixture `ec2`. A conftest.py or a test module offers it by importing it."""

import functools
import json
import os
import re

import pytest

from hive_testing import needs


@functools.cache
def documented_actions():
    """Return the actions that the IAM policy in the manual allows."""
    page = (needs.REPOSITORY / "docs/guide/ec2.md").read_text()
    policy = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    return {action for statement in policy["Statement"] for action in statement["Action"]}


@functools.cache
def _tools(base):
    from hive_testing.ec2.machine import gather_tools

    return gather_tools(base / "tools")


@pytest.fixture
def ec2(hive_home, tmp_path_factory, monkeypatch):
    """An empty AWS account, to which this test and the commands that it runs are signed in."""
    from hive_testing.ec2.cloud import Cloud

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    cloud = Cloud(tmp_path_factory.mktemp("ec2"), _tools(tmp_path_factory.getbasetemp()))
    with pytest.MonkeyPatch.context() as signed_in:
        for name, value in cloud.variables.items():
            signed_in.setenv(name, value)
        yield cloud
    cloud.close()
    if cloud.bugs:
        raise cloud.bugs[0]
    assert {call.action for call in cloud.calls} <= documented_actions()
