"""The AMI that nodes boot from, with its login user and its disks."""

from dataclasses import dataclass

from hive.cluster.providers.ec2.aws import Aws, AwsError, Json, filters
from hive.cluster.providers.ec2.spec import Ec2Spec
from hive.core import InputError

DEEP_LEARNING_AMI = (
    "/aws/service/deeplearning/ami/{}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
)
DEFAULT_DISK_GB = 100
DEFAULT_USER = "ec2-user"
_USERS = {"ubuntu": "ubuntu", "debian": "admin", "rocky": "rocky", "centos": "centos"}


@dataclass(frozen=True)
class Image:
    fields: Json

    @property
    def id(self) -> str:
        return str(self.fields["ImageId"])

    @property
    def name(self) -> str:
        return str(self.fields.get("Name") or self.id)

    @property
    def user(self) -> str:
        about = f"{self.name} {self.fields.get('Description', '')}".lower()
        return next((user for word, user in _USERS.items() if word in about), DEFAULT_USER)

    def disk_gb(self, spec: Ec2Spec) -> int:
        least = self._disks().get(self.fields["RootDeviceName"], {}).get("VolumeSize", 1)
        if spec.disk_gb and spec.disk_gb < least:
            raise InputError(
                f"A disk of {spec.disk_gb} GB is too small for {self.name}.",
                remedy=f"Give it at least {least} GB.",
            )
        return spec.disk_gb or max(least, DEFAULT_DISK_GB)

    def mappings(self, spec: Ec2Spec) -> list[Json]:
        """Every disk is encrypted and goes with its node, whatever the AMI says."""
        root = {"VolumeSize": self.disk_gb(spec), "VolumeType": spec.disk_type}
        if spec.disk_iops:
            root["Iops"] = spec.disk_iops
        disks: dict[str, Json] = {device: {} for device in self._disks()}
        return [
            {"DeviceName": device, "Ebs": disk | {"Encrypted": True, "DeleteOnTermination": True}}
            for device, disk in (disks | {self.fields["RootDeviceName"]: root}).items()
        ]

    def _disks(self) -> dict[str, Json]:
        mappings = self.fields.get("BlockDeviceMappings", ())
        return {each["DeviceName"]: each["Ebs"] for each in mappings if "Ebs" in each}


def find_image(aws: Aws, image_id: str) -> Image | None:
    wanted = filters({"image-id": image_id})
    found = aws.every("ec2:DescribeImages", "Images", Filters=wanted, IncludeDeprecated=True)
    return Image(found[0]) if found else None


def choose_image(aws: Aws, ami: str | None, architecture: str) -> Image:
    ami = ami or DEEP_LEARNING_AMI.format(architecture)
    image_id = _parameter(aws, ami) if ami.startswith("/") else ami
    if not (image := find_image(aws, image_id)):
        raise InputError(
            f"There is no AMI {image_id} in {aws.region}.",
            remedy="An AMI belongs to one region. Leave it out to get the Deep Learning AMI.",
        )
    if image.fields["Architecture"] != architecture:
        raise InputError(
            f"{image.name} is for {image.fields['Architecture']}, not {architecture}.",
            remedy="Choose an AMI and instance types of one architecture.",
        )
    return image


def _parameter(aws: Aws, name: str) -> str:
    try:
        return str(aws.call("ssm:GetParameter", Name=name)["Parameter"]["Value"])
    except AwsError as error:
        if error.reason != "ParameterNotFound":
            raise
        message = f"{aws.region} has no SSM parameter {name}."
        raise InputError(message, remedy="Set `ami` in the spec.") from error
