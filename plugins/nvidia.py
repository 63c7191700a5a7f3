"""Reads what NVIDIA's tools say of GPUs."""

import csv

from plugins.values import Gpu

QUERY = ("nvidia-smi", "--query-gpu=uuid,name,memory.total", "--format=csv,noheader,nounits")


def parse_gpus(answer: str) -> tuple[Gpu, ...]:
    """Warnings may stand among the rows of an answer to `QUERY`."""
    rows = [row for row in csv.reader(answer.splitlines(), skipinitialspace=True) if len(row) == 3]
    return tuple(Gpu(id=uuid, name=name, vram_gb=vram_gb(mib)) for uuid, name, mib in rows if uuid.startswith("GPU-"))


def vram_gb(mebibytes: str) -> float | None:
    """To the nearest GiB, as cards are sold: an 80 GB H100 reports 79.6."""
    return float(round(int(mebibytes) / 1024)) if mebibytes.isdecimal() else None
