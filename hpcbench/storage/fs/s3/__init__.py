"""A bucket of an S3 server, as a Store."""

from importlib.util import find_spec

from hpcbench.errors import UserError

if not find_spec("obstore"):
    raise UserError('S3 needs the package obstore. In the checkout: pip install ".[s3]"')
