"""The container of a saved fit: a ZIP file of one JSON document and NumPy arrays. No pickle."""

import io
import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from countbayes.errors import InputError, check_limit
from countbayes.tables.files.replacing import replacing
from countbayes.version import __version__

Saved = dict[str, Any]

FORMAT = 3
_DOCUMENT = "fit.json"
_MAX_BYTES = 16 * 2**30
"""Unpacked. It stops a small file that would fill the memory."""


def pick(source: Any, *names: str) -> Saved:
    """Some attributes, under their own names."""
    return {name: getattr(source, name) for name in names}


def write(content: dict[str, Any], path: Path) -> None:
    """Write plain data and its arrays as one archive, whole or not at all."""
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:

        def encode(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                name = f"arrays/{len(archive.namelist())}.npy"
                with archive.open(name, "w", force_zip64=True) as member:
                    np.save(member, value, allow_pickle=False)
                return {"$array": name}
            if sparse.issparse(value):
                csr = sparse.csr_array(value)
                return {"$sparse": encode([csr.data, csr.indices, csr.indptr, csr.shape])}
            if isinstance(value, pd.Index):
                return {"$labels": encode(_labels(value))}
            if isinstance(value, dict):
                if all(isinstance(key, str) and not key.startswith("$") for key in value):
                    return {key: encode(item) for key, item in value.items()}
                return {"$pairs": encode(list(value.items()))}
            if isinstance(value, list | tuple):
                return [encode(item) for item in value]
            value = value.item() if isinstance(value, np.number | np.bool_) else value
            if isinstance(value, float) and not math.isfinite(value):
                return {"$float": str(value)}
            # Other labels, such as dates and intervals, are matched by their text.
            return value if isinstance(value, bool | int | float | str | None) else str(value)

        header = {"format": FORMAT, "written_by": f"countbayes {__version__}"}
        document = json.dumps(header | encode(content), allow_nan=False)
        archive.writestr(_DOCUMENT, document, zipfile.ZIP_DEFLATED)


def _labels(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.RangeIndex):
        return {"names": list(index.names), "range": [index.start, index.stop, index.step]}
    levels = (index.get_level_values(i) for i in range(index.nlevels))
    plain = [
        level.to_numpy()
        if isinstance(level.dtype, np.dtype) and level.dtype != object
        else level.tolist()
        for level in levels
    ]
    return {"names": list(index.names), "levels": plain}


def _index(saved: dict[str, Any]) -> pd.Index:
    if "range" in saved:
        return pd.RangeIndex(*saved["range"], name=saved["names"][0])
    if len(saved["levels"]) > 1:
        return pd.MultiIndex.from_arrays(saved["levels"], names=saved["names"])
    return pd.Index(saved["levels"][0], name=saved["names"][0])


def read(path: Path) -> dict[str, Any]:
    """The document in an archive, with its arrays in place."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_limit("bytes in a saved fit", size, _MAX_BYTES, "Fit again with fewer draws.")
        text = archive.read(_DOCUMENT)
        version = json.loads(text)["format"]
        if version > FORMAT:
            raise InputError(
                f"{str(path)!r} has format {version}, and this countbayes reads up to {FORMAT}. "
                "Upgrade countbayes."
            )

        def decode(saved: dict[str, Any]) -> Any:
            match saved:
                case {"$array": name}:
                    # Read whole, so that its checksum is verified before NumPy parses it.
                    member = io.BytesIO(archive.read(name))
                    return np.lib.format.read_array(member, allow_pickle=False)
                case {"$sparse": [values, columns, starts, shape]}:
                    matrix = sparse.csr_array((values, columns, starts), shape=tuple(shape))
                    matrix.check_format()
                    return matrix
                case {"$labels": labels}:
                    return _index(labels)
                case {"$pairs": pairs}:
                    return dict(pairs)
                case {"$float": number}:
                    return float(number)
            return saved

        return dict(json.loads(text, object_hook=decode))
