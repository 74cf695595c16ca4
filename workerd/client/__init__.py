"""Submit jobs from Python, and follow them. Workers import this, so it uses no library."""

from workerd.client.client import Client as Client
from workerd.client.client import configure as configure
from workerd.client.errors import InvalidJob as InvalidJob
from workerd.client.errors import JobFailed as JobFailed
from workerd.client.errors import Rejected as Rejected
from workerd.client.errors import Unreachable as Unreachable
from workerd.client.handle import Handle as Handle
