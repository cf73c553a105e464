# `hive cluster up` launches this, and a flag such as `--nodes 4` overrides any key.
name: {name}
provider: ec2
nodes: {nodes}

# A list is tried in order, until a type has capacity: [p5.48xlarge, p4d.24xlarge]
instance_type: {instance_type}

# The root disk, which keeps its files while the cluster is stopped.
disk_gb: 200

# After this long each node stops itself, even if this machine is off. `none` means no limit.
max_lifetime: 8h

# Runs once on each new node, in bash, after the files have been copied.
setup:
  - mkdir -p ~/work
  # - python3 -m venv ~/venv && ~/venv/bin/pip install torch

# files:
#   ~/work/project: .              # a path on the nodes, and one beside this file

# region: us-west-2                # by default your AWS profile's
# zones: [us-west-2b, us-west-2a]  # by default all of them
# spot: prefer                     # spot if available, else on-demand; `true` for spot only
# ssh_from: [203.0.113.0/24]       # by default this machine's public address
# ami: ami-0123456789abcdef0       # by default the current Deep Learning AMI
# instance_profile: s3-reader      # the IAM role of the nodes
# tags:
#   project: vision
