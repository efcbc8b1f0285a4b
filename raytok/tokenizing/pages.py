"""Huge pages: which kind to ask for, and which kind the system really gave."""

import os
import re
from pathlib import Path

from raytok._kernels import codes
from raytok.errors import InputError

KINDS = {"hugetlb": codes.HUGETLB, "transparent": codes.TRANSPARENT, "ordinary": codes.ORDINARY}


def best_kind() -> int:
    name = os.environ.get("RAYTOK_PAGES") or "hugetlb"
    if name not in KINDS:
        raise InputError(f"RAYTOK_PAGES is {name!r}, not one of {', '.join(KINDS)}")
    return KINDS[name]


def granted_kind(address: int) -> str:
    """Read from the process's memory map what backs `address`."""
    smaps = Path("/proc/self/smaps")
    if not smaps.exists():
        return "ordinary"
    for region in re.split(r"(?m)^(?=[0-9a-f]+-[0-9a-f]+ )", smaps.read_text(errors="replace"))[1:]:
        start, end = (int(bound, 16) for bound in region.split(" ", 1)[0].split("-"))
        if start <= address < end:
            sizes = dict(re.findall(r"(\w+): +(\d+) kB", region))
            if sizes.get("KernelPageSize") == "2048":
                return "hugetlb"
            if int(sizes.get("AnonHugePages", 0)):
                return "transparent"
    return "ordinary"
