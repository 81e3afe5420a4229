"""Files are read without netCDF's library, which is the judge here."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from hpcbench.errors import UserError
from hpcbench.results import netcdf
from hpcbench.results.netcdf.netcdf_image import Image
from tests.conftest import ROOT

RELEASED = sorted((ROOT / "tests/released").rglob("*.nc"))
SIZES = {"a": 2, "b": 3, "none": 0}


def assert_same(group, image):
    ours = image.groups[group.path.strip("/")]
    assert list(ours) == list(group.variables)
    for name, theirs in group.variables.items():
        theirs.set_auto_maskandscale(False)
        theirs.set_auto_chartostring(False)
        dimensions, values, _ = image.read(ours[name])
        expected = np.array(theirs[...], object if theirs.dtype is str else None)
        assert (dimensions, values.dtype, values.shape) == (theirs.dimensions, expected.dtype, theirs.shape)
        np.testing.assert_array_equal(values, expected)
    return 1 + sum(assert_same(child, image) for child in group.groups.values())


def assert_read_alike(file):
    image = Image(file.read_bytes())
    with netCDF4.Dataset(file) as theirs:
        assert assert_same(theirs, image) == len(image.groups)
        for name in theirs.ncattrs():
            assert image.text(name) == str(theirs.getncattr(name))


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.name)
def test_a_released_file_reads_alike_as_it_is_and_as_others_save_it_again(file, tmp_path):
    (tmp_path / "ours.nc").write_bytes(netcdf.to_bytes(netcdf.read(file, lambda group: True)))
    with xr.open_dataset(file) as table:
        table.drop_encoding().to_netcdf(tmp_path / "xarray.nc")
    for one in (file, tmp_path / "ours.nc", tmp_path / "xarray.nc"):
        assert_read_alike(one)
    assert netcdf.read(tmp_path / "xarray.nc").info == netcdf.read(file).info


@st.composite
def variables(draw):
    dimensions = draw(st.lists(st.sampled_from(list(SIZES)), unique=True, max_size=3))
    shape, kind = [SIZES[it] for it in dimensions], draw(st.sampled_from(["i1", "u8", "f4", "f8", "S1", "O"]))
    texts = st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=3) if kind == "O" else None
    return dimensions, draw(arrays.arrays(kind, tuple(shape), elements=texts)), draw(st.booleans())


@settings(max_examples=60, deadline=None)
@given(
    st.dictionaries(
        st.tuples(st.sampled_from(["", "g", "g/h"]), st.sampled_from("abzé")), variables(), max_size=6
    ),
    st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=5),
)
def test_any_file_reads_alike(tmp_path_factory, content, note):
    with netCDF4.Dataset(path := tmp_path_factory.mktemp("nc") / "any.nc", "w") as file:
        file.note = note
        groups = {name: file.createGroup(name) if name else file for name in ("", "g", "g/h")}
        for group in (file, groups["g/h"]):
            for dimension, size in SIZES.items():
                group.createDimension(dimension, size)
        for (group, name), (dimensions, values, packed) in content.items():
            kind = str if values.dtype == object else values.dtype
            stored = groups[group].createVariable(name, kind, dimensions, zlib=packed and kind is not str)
            stored.set_auto_maskandscale(False)
            if values.size:
                stored[...] = values if dimensions else values[()]
    assert_read_alike(path)


@pytest.mark.parametrize("way", ["link", "external", "virtual"])
def test_a_file_from_elsewhere_cannot_show_what_another_file_holds(tmp_path, way):
    (copy := tmp_path / "export.nc").write_bytes(RELEASED[0].read_bytes()[:-81])
    with h5py.File(copy, "a") as file, h5py.File(other := str(tmp_path / "other.h5"), "w") as private:
        weights, numbers = file["weight"][...], file["weight"].attrs["_Netcdf4Coordinates"]
        private["weight"] = weights
        del file["weight"]
        if way == "link":
            file["weight"] = h5py.ExternalLink(other, "weight")
        elif way == "external":
            file.create_dataset("weight", data=weights, external=str(tmp_path / "raw"))
        else:
            layout = h5py.VirtualLayout(weights.shape, weights.dtype)
            layout[...] = h5py.VirtualSource(private["weight"])
            file.create_virtual_dataset("weight", layout)
        (private if way == "link" else file)["weight"].attrs["_Netcdf4Coordinates"] = numbers
    with pytest.raises(UserError, match="lies in another file"):
        netcdf.read(copy)
