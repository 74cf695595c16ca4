"""Values travel as plain JSON, and annotations say what they arrive as.

Nothing here is imported for tasks whose values and annotations are JSON's own.
"""

from workerd.api.typed.annotations import result_type as result_type
from workerd.api.typed.arrival import checked_json as checked_json
from workerd.api.typed.classes import Misfit as Misfit
from workerd.api.typed.classes import to_json as to_json
from workerd.api.typed.readers import from_json as from_json
