"""Chooses the AMI that nodes boot from, and derives its login user and its disks."""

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
    """An AMI, as EC2 describes it."""

    fields: Json

    @property
    def id(self) -> str:
        """The AMI's id, such as `ami-0123abcd`."""
        return str(self.fields["ImageId"])

    @property
    def name(self) -> str:
        """The AMI's name, or its id if it has none."""
        return str(self.fields.get("Name") or self.id)

    @property
    def user(self) -> str:
        """The login user, as guessed from the distribution in the AMI's name and description."""
        about = f"{self.name} {self.fields.get('Description', '')}".lower()
        return next((user for word, user in _USERS.items() if word in about), DEFAULT_USER)

    def disk_gb(self, spec: Ec2Spec) -> int:
        """Return the size of the root disk, or raise InputError if the spec's is too small."""
        minimum = self._disks().get(self.fields["RootDeviceName"], {}).get("VolumeSize", 1)
        if spec.disk_gb and spec.disk_gb < minimum:
            raise InputError(
                f"A disk of {spec.disk_gb} GB is too small for {self.name}.",
                remedy=f"Give it at least {minimum} GB.",
            )
        return spec.disk_gb or max(minimum, DEFAULT_DISK_GB)

    def mappings(self, spec: Ec2Spec) -> list[Json]:
        """Return the block device mappings, with every disk encrypted and deleted with its node."""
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
        return {mapping["DeviceName"]: mapping["Ebs"] for mapping in mappings if "Ebs" in mapping}


def find_image(aws: Aws, image_id: str) -> Image | None:
    """Return the AMI with this id, even if it is deprecated, or None if the region lacks it."""
    by_id = filters({"image-id": image_id})
    images = aws.list_all("ec2:DescribeImages", "Images", Filters=by_id, IncludeDeprecated=True)
    return Image(images[0]) if images else None


def choose_image(aws: Aws, ami: str | None, architecture: str) -> Image:
    """Return the AMI that an id or SSM path names, by default the Deep Learning AMI."""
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
