"""Makes one message of a source's waiting ones, so that Python's cost for each falls under load.

A file for each kind. All give the same rows and faults as `Decoder` does for each message alone.
"""
