"""The catalog that a command works on."""

import os
import sys
from argparse import Namespace
from contextlib import suppress

from workerd.config.find import find_catalog
from workerd.config.load import Loader
from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError, printable
from workerd.protocol.control import SOCKET


def catalog_of(args: Namespace, as_caller: bool = False) -> Catalog:
    return Loader(find_catalog(args.config), as_caller=as_caller).catalog


def running_catalog_of(args: Namespace, as_caller: bool = False) -> Catalog:
    """For commands that need only the folders: a mistake elsewhere must not lock anybody out."""
    file = find_catalog(args.config)
    try:
        return Loader(file, lenient=True, as_caller=as_caller).catalog
    except CatalogError as error:
        with suppress(CatalogError):
            catalog = Loader(file, lenient=True, places_only=True, as_caller=as_caller).catalog
            if os.path.exists(f"{catalog.state}/{SOCKET}"):  # so the guess is a daemon's folder
                print(printable(str(error), "\n"), file=sys.stderr)
                return catalog
        raise
