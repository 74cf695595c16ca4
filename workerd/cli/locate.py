"""The catalog that a command works on."""

from argparse import Namespace

from workerd.config.find import find_catalog
from workerd.config.load import Loader, load_catalog
from workerd.core.catalog import Catalog


def catalog_of(args: Namespace) -> Catalog:
    return load_catalog(find_catalog(args.config))


def running_catalog_of(args: Namespace) -> Catalog:
    """For commands that need only the folders: a mistake elsewhere must not lock anybody out."""
    return Loader(find_catalog(args.config), lenient=True).catalog
