"""Submit jobs from Python, and follow them. Workers import this, so it uses no library."""

from workerd.api.client.client import Client as Client
from workerd.api.client.client import configure as configure
from workerd.api.client.errors import InvalidJob as InvalidJob
from workerd.api.client.errors import JobFailed as JobFailed
from workerd.api.client.errors import Rejected as Rejected
from workerd.api.client.errors import ResultOmitted as ResultOmitted
from workerd.api.client.errors import Unreachable as Unreachable
from workerd.api.client.handle import Handle as Handle
