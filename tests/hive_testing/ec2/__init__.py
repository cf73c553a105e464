"""A fake AWS on loopback. Tests get it as the fixture `ec2`, from the module `fixture`.

Requests pass through `api_server`, which checks them and injects faults, to `region`, which
corrects moto's behaviour, and on to moto's server. `machine` runs OpenSSH for each instance.
"""
