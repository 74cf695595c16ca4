"""`incoming/` as intake sees it: a source of claimed files."""

import math
import os
from collections.abc import Callable

from workerd.core.validate import Validator
from workerd.linux.files import sync_folder
from workerd.spool.claims import Claimed
from workerd.spool.look_ahead import LookAhead
from workerd.spool.pickup import Pickup, Refuse
from workerd.spool.watch import Watcher

_MOST_BYTES = 1 << 17  # claimed for one transaction; the last file may pass that


class Incoming:
    def __init__(self, spool: str, repair: Callable[[], None], refuse: Refuse) -> None:
        folder = os.fsencode(f"{spool}/incoming")
        self.watcher = Watcher(folder, repair)
        self.pickup = Pickup(spool, self.watcher, refuse)
        self.look_ahead = LookAhead(folder + b"/", self.watcher)

    def claim(
        self, most: int, validator: Validator, on_error: Callable[[OSError], None]
    ) -> list[Claimed]:
        """Up to `most` of the oldest files, and then those that may go ahead of the rest."""
        self.watcher.refresh()
        files = self.pickup.claim(self.watcher.pop_oldest(most), _MOST_BYTES, on_error)
        if self.watcher.unexamined:
            files += self.pickup.claim(self.look_ahead.choose(validator), math.inf, on_error)
        if files:  # or a power cut could undo a claim once its jobs are stored
            sync_folder(self.pickup.folder)
        return files
