"""A stand-in for AWS on loopback. Tests get it as the fixture `ec2`, from `fixture`.

hive --> front (checks, faults) --> region (what moto gets wrong) --> moto's server
                                       `--> machine (an OpenSSH server for each instance)
"""
