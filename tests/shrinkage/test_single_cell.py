"""AnnData, .h5ad files and 10x folders; and each entry's SD, mean log and exposure."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import io, sparse, special

import countbayes as cb

anndata = pytest.importorskip("anndata")

COUNTS = cb.simulate.cells(60, 12, seed=1)[0]


@pytest.fixture(scope="module")
def wanted():
    return cb.shrink_columns(COUNTS, COUNTS.sum(axis=1))


def annotated(matrix, **more):
    """Its labels are objects, since anndata 0.12 cannot write the strings of pandas 3."""
    cells = pd.DataFrame({"depth": 2.0 * COUNTS.sum(axis=1)}, COUNTS.index.astype(object))
    genes = pd.DataFrame(index=COUNTS.columns.astype(object))
    return anndata.AnnData(matrix, cells, genes, **more)


def ten_x(folder, features, name="features.tsv", prefix=""):
    folder.mkdir(exist_ok=True)
    io.mmwrite(folder / f"{prefix}matrix.mtx", sparse.coo_array(COUNTS.T))
    (folder / f"{prefix}barcodes.tsv").write_text("\r\n".join(COUNTS.index))
    lines = "".join("\t".join(feature) + "\n" for feature in features)
    (folder / f"{prefix}{name}.gz").write_bytes(gzip.compress(lines.encode()))
    return folder


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_objects_and_files_give_what_their_matrix_does(form, wanted, tmp_path):
    data = annotated(form(COUNTS.to_numpy("float32")))
    data.write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    for source in (data, data[:, :], backed, tmp_path / "cells.h5ad"):
        found = cb.shrink_columns(source).posterior_means()
        assert found.to_numpy() == approx(wanted.posterior_means().to_numpy())
        assert (list(found.index), list(found)) == (list(COUNTS.index), list(COUNTS))
    backed.file.close()


def test_normalised_values_are_refused_and_their_layer_is_found(wanted, tmp_path):
    data = annotated(np.log1p(COUNTS.to_numpy()), layers={"counts": COUNTS.to_numpy()})
    data.write_h5ad(tmp_path / "cells.h5ad")
    for source in (data, str(tmp_path / "cells.h5ad")):
        with pytest.raises(cb.InputError, match=r"normalised.*layers are 'counts'"):
            cb.shrink_columns(source)
        with pytest.raises(cb.InputError, match="Did you mean 'counts'"):
            cb.shrink_columns(source, layer="count")
        halved = cb.shrink_columns(source, "depth", layer="counts").summary()["mean"]
        assert halved.to_numpy() == approx(wanted.summary()["mean"].to_numpy() / 2)


def test_a_10x_folder_of_either_version(wanted, tmp_path):
    symbols = ["NA", "TWICE", "TWICE", '" a"', *"bcdefghi"]
    genes = list(zip(COUNTS, symbols, strict=True))
    found = cb.shrink_columns(ten_x(tmp_path / "old", genes, "genes.tsv", "GSM1_"))
    assert list(found.names[:4]) == ["NA", "TWICE (gene_02)", "TWICE (gene_03)", "a"]
    assert found.posterior_sds().to_numpy() == approx(wanted.posterior_sds().to_numpy())
    kinds = ["Gene Expression"] * 11 + ["Antibody Capture"]
    features = [(*gene, kind) for gene, kind in zip(genes, kinds, strict=True)]
    with pytest.warns(cb.FitWarning, match="'Antibody Capture' were left out"):
        found = cb.shrink_columns(ten_x(tmp_path / "new", features))
    assert found.exposure == approx(COUNTS.iloc[:, :11].sum(axis=1).to_numpy())


def test_bad_sources_are_explained(tmp_path):
    (tmp_path / "text.h5ad").write_text("not HDF5")
    for source, message in {
        tmp_path: "has no matrix.mtx",
        tmp_path / "absent.h5ad": "no such file",
        tmp_path / "text.h5ad": "not an .h5ad file that can be read",
        ten_x(tmp_path / "short", [("a", "b")]): "12 rows and 60 columns, for 1 features",
    }.items():
        with pytest.raises(cb.InputError, match=message):
            cb.shrink_columns(source)


def test_sds_and_mean_logs_are_the_gammas():
    fits = cb.shrink_columns(COUNTS, 3, prior=cb.GammaMixture([1], [2], [5]))
    shapes = 2 + COUNTS[["gene_03", "gene_01"]]
    pd.testing.assert_frame_equal(fits.posterior_sds([2, "gene_01"]), np.sqrt(shapes) / 8)
    logs = special.digamma(shapes) - np.log(8)
    pd.testing.assert_frame_equal(fits.posterior_mean_logs(list(shapes)), logs)


def test_an_exposure_for_each_entry(wanted, tmp_path):
    factors = np.geomspace(0.01, 100, 12)
    scaled = pd.DataFrame(np.outer(COUNTS.sum(axis=1), factors), COUNTS.index, COUNTS.columns)
    cb.save(cb.shrink_columns(COUNTS, scaled.iloc[::-1, ::-1]), tmp_path / "fits")
    found = cb.load(tmp_path / "fits")
    assert (found.posterior_sds() * factors).to_numpy() == approx(wanted.posterior_sds().to_numpy())
    assert found.summary()["log_likelihood"].tolist() == approx(
        wanted.summary()["log_likelihood"].tolist()
    )
    exposure = np.random.default_rng(0).lognormal(size=COUNTS.shape)
    each = cb.shrink_columns(COUNTS, exposure, prior="gamma").posterior_means(4)
    alone = cb.shrink(COUNTS["gene_05"], exposure[:, 4], prior="gamma")
    assert each["gene_05"].to_numpy() == approx(alone.posterior.mean())
    with pytest.raises(cb.InputError, match=r"shape \(12, 60\)"):
        cb.shrink_columns(COUNTS, exposure.T)
    exposure[3, 1] = -1
    with pytest.raises(cb.InputError, match=r"column 'gene_02'.*row cell_04"):
        cb.shrink_columns(COUNTS, exposure)


def test_pbmc_is_denoised_without_being_made_dense(data):
    matrix = sparse.csr_matrix(cb.read_table(data / "pbmc_facs_counts.mtx.gz"), dtype="float32")
    cells = anndata.AnnData(matrix)
    tracemalloc.start()
    fits = cb.shrink_columns(cells)
    chosen = fits.summary()["mean"].nlargest(50).index
    means, sds = fits.posterior_means(chosen), fits.posterior_sds(chosen)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(matrix.shape) / 2
    totals = cells[:, list(chosen)].X.sum(axis=0).A1
    assert (fits.exposure @ means).to_numpy() == approx(totals, rel=0.01)
    assert (sds > 0).all(axis=None)
