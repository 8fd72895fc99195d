"""Units of length, as headers spell them."""

from __future__ import annotations

import re

_MILLIMETRES = {
    r"|\?+|mm|millimet(er|re)s?": 1.0,
    "[uμ]m|microns?|micromet(er|re)s?": 1e-3,
    "nm|nanomet(er|re)s?": 1e-6,
    "cm|centimet(er|re)s?": 10.0,
    "m|met(er|re)s?": 1e3,
    "in|inch(es)?": 25.4,
}


def millimetres_per(unit: bytes, warnings: list[str]) -> float:
    """Return a unit's length. No unit means millimetres, as does an unknown one, with a warning."""
    name = unit.replace(b"\xc2\xb5", b"u").replace(b"\xb5", b"u").decode(errors="replace")
    for spellings, length in _MILLIMETRES.items():
        if re.fullmatch(spellings, name.strip(" .").lower()):
            return length
    warnings.append(f"its unit {name!r} is unknown; mm is assumed, so volumes may be wrong")
    return 1.0
