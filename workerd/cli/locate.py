"""The catalog that a command works on."""

import os
import sys
from argparse import Namespace
from contextlib import suppress

from workerd.config.find import find_catalog
from workerd.config.load import Loader, load_catalog
from workerd.core.catalog import Catalog
from workerd.core.errors import CatalogError, printable
from workerd.protocol.control import SOCKET


def catalog_of(args: Namespace) -> Catalog:
    return load_catalog(find_catalog(args.config))


def running_catalog_of(args: Namespace) -> Catalog:
    """For commands that need only the folders: a mistake elsewhere must not lock anybody out."""
    file = find_catalog(args.config)
    try:
        return Loader(file, lenient=True).catalog
    except CatalogError as error:
        with suppress(CatalogError):
            catalog = Loader(file, lenient=True, places_only=True).catalog
            if os.path.exists(f"{catalog.state}/{SOCKET}"):  # so the guess is a daemon's folder
                print(printable(str(error), "\n"), file=sys.stderr)
                return catalog
        raise
