"""A bucket of an S3 server, as a Store."""

from importlib.util import find_spec

from hpcbench.errors import UserError

if not (find_spec("obstore") and find_spec("urllib3")):
    raise UserError('S3 needs the packages obstore and urllib3. In the checkout: pip install ".[s3]"')
