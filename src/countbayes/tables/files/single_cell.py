"""Counts of cells by genes: an AnnData object, an .h5ad file, or a folder from 10x Genomics."""

import io
import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from scipy import sparse

from countbayes.errors import InputError, listed, suggest, warn
from countbayes.numerics.threads import slices
from countbayes.tables.files.formats import read_bytes, require
from countbayes.tables.files.matrix_market import read_matrix
from countbayes.tables.files.paths import expanded
from countbayes.tables.frames import is_dask

_BLOCK_VALUES = 4_000_000
"""A dense matrix on disk is read this many values at a time."""
_GENES = "Gene Expression"
"""Cell Ranger's name for the kind of feature, beside antibodies and CRISPR guides."""


class Annotated(NamedTuple):
    """`counts` has a row for each row of `cells`, and a column for each of `genes`."""

    counts: Any
    cells: pd.DataFrame
    genes: pd.Index
    layers: list[str]
    """The names of the other matrices that the source holds."""


def is_annotated(source: Any) -> bool:
    """Whether `source` is an AnnData object or a path. AnnData is not imported."""
    is_anndata = any(kind.__name__ == "AnnData" for kind in type(source).__mro__)
    return is_anndata or isinstance(source, str | os.PathLike)


def read_annotated(source: Any, layer: str | None) -> Annotated:
    """The main matrix, or the named `layer`. A sparse one stays sparse."""
    if not isinstance(source, str | os.PathLike):
        return _from_anndata(source, layer)
    path = expanded(source)
    if path.is_dir():
        if layer is not None:
            raise InputError("A 10x folder has no layers. Leave layer out.")
        return _from_folder(path)
    if not path.exists():
        raise InputError(f"Cannot read {str(source)!r}: there is no such file or folder.")
    if path.suffix.lower() != ".h5ad":
        raise InputError(
            f"{str(source)!r} is neither an .h5ad file nor a 10x folder. Name one of those, or "
            "read the file with cb.read_table and pass its matrix."
        )
    return _from_file(path, layer)


def _from_anndata(data: Any, layer: str | None) -> Annotated:
    layers = [name for name in data.layers if name is not None]
    _check_layer(layer, layers, has_main=data.X is not None)
    counts = data.X if layer is None else data.layers[layer]
    if is_dask(counts):
        raise InputError(
            "This AnnData object holds a Dask array. Pass that array itself, with each cell's "
            "total as the exposure."
        )
    return Annotated(_in_memory(counts), data.obs, _genes(data.var_names), layers)


def _from_file(path: Path, layer: str | None) -> Annotated:
    """Reads the one matrix and the labels, and none of the file's other matrices."""
    require("anndata", "An .h5ad file")
    import anndata
    import h5py

    try:
        with h5py.File(path, "r") as file:
            layers = list(file.get("layers", []))
            _check_layer(layer, layers, has_main="X" in file)
            stored = file["X"] if layer is None else file["layers"][layer]
            is_dense = isinstance(stored, h5py.Dataset)
            counts = _in_memory(stored) if is_dense else anndata.io.read_elem(stored)
            cells, genes = (anndata.io.read_elem(file[name]) for name in ("obs", "var"))
            return Annotated(counts, cells, _genes(genes.index), layers)
    except InputError:
        raise
    except Exception as error:  # the libraries have an exception for each way to be damaged
        raise InputError(f"{str(path)!r} is not an .h5ad file that can be read: {error}") from None


def _check_layer(layer: str | None, layers: list[str], *, has_main: bool) -> None:
    others = suggest(layer, layers) if layers else "It has no layers."
    if layer is not None and layer not in layers:
        raise InputError(f"The data have no layer {layer!r}. {others}")
    if layer is None and not has_main:
        raise InputError(f"The data have no matrix X, so name a layer. {others}")


def _in_memory(counts: Any) -> Any:
    """A matrix that may be backed by a file. A dense one there arrives sparse, block by block."""
    if hasattr(counts, "to_memory"):
        return counts.to_memory()
    if not hasattr(counts, "read_direct") or 0 in counts.shape:
        return counts
    rows, columns = counts.shape
    blocks = slices(rows, _BLOCK_VALUES // columns)
    return sparse.vstack([sparse.csr_array(counts[block].astype(float)) for block in blocks])


def _genes(names: pd.Index) -> pd.Index:
    return names.rename(names.name or "gene")


def _from_folder(folder: Path) -> Annotated:
    """Cell Ranger's three files, of any version, whose matrix has a row for each gene."""
    counts = sparse.csr_array(read_matrix(_member(folder, "matrix.mtx")))
    features = _lines(_member(folder, "features.tsv", "genes.tsv"))
    barcodes = _lines(_member(folder, "barcodes.tsv"))
    if counts.shape != (len(features), len(barcodes)):
        raise InputError(
            f"The matrix in {str(folder)!r} has {counts.shape[0]:,} rows and {counts.shape[1]:,} "
            f"columns, for {len(features):,} features and {len(barcodes):,} barcodes. Its rows "
            "must be the features, and those two files have no header."
        )
    kinds = features.get(2, pd.Series(_GENES, features.index))
    is_gene = kinds.str.lower().str.split().str.join(" ").isin([_GENES.lower(), ""])
    if is_gene.any() and not is_gene.all():
        warn(f"The features of the kinds {listed(kinds[~is_gene].unique())} were left out.")
        counts = counts[is_gene.to_numpy()]
        features = features[is_gene]
    ids = features[0]
    symbols = features.get(1, ids).replace("", None).fillna(ids)
    names = symbols.mask(symbols.duplicated(keep=False), symbols + " (" + ids + ")")
    cells = pd.DataFrame(index=pd.Index(barcodes[0], name="barcode"))
    return Annotated(counts.T, cells, pd.Index(names, name="gene"), [])


def _member(folder: Path, *endings: str) -> Path:
    """The one file that ends so, gzipped or not. Archives put the sample's name in front."""
    names = tuple(ending + packing for ending in endings for packing in (".gz", ""))
    found = sorted(
        path for path in folder.iterdir() if path.name.endswith(names) and path.name[0] != "."
    )
    if not found:
        raise InputError(
            f"The folder {str(folder)!r} has no {endings[0]} or {endings[0]}.gz. Name the 10x "
            "folder that holds it, such as filtered_feature_bc_matrix."
        )
    if len({path.name.removesuffix(".gz") for path in found}) > 1:
        raise InputError(
            f"The folder {str(folder)!r} has {listed(path.name for path in found)}. Keep each "
            "sample's three files in a folder of their own."
        )
    return found[0]


def _lines(path: Path) -> pd.DataFrame:
    """A gene named NA or 7 keeps its name."""
    content = io.BytesIO(read_bytes(path))
    try:
        table = pd.read_csv(content, sep="\t", header=None, dtype=str, na_filter=False)
    except ValueError as error:
        raise InputError(f"{str(path)!r} is not tab-separated text in UTF-8: {error}") from None
    if table.shape[1] == 1 and table[0].str.contains("[,;]").all():
        raise InputError(f"{str(path)!r} has commas or semicolons. Separate its columns by tabs.")
    return table.apply(lambda column: column.str.strip())
