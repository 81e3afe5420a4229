"""Files of results that hpcbench did not write."""

import h5py
import pytest
import xarray as xr

from hpcbench.errors import UserError
from hpcbench.results import netcdf
from tests.conftest import ROOT

RELEASED = sorted((ROOT / "tests/released").rglob("*.nc"))


@pytest.fixture
def copy(tmp_path):
    """Without the checksum, which whoever changes a file can leave off."""
    (tmp_path / "export.nc").write_bytes(RELEASED[0].read_bytes().rpartition(netcdf.SEAL)[0])
    return tmp_path / "export.nc"


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.name)
def test_a_table_reads_alike_once_xarray_has_saved_it_again(file, tmp_path):
    with xr.open_dataset(file) as table:
        table.drop_encoding().to_netcdf(tmp_path / "xarray.nc")
    theirs, ours = netcdf.read(tmp_path / "xarray.nc"), netcdf.read(file)
    assert repr((theirs.info, theirs.rows)) == repr((ours.info, ours.rows))


@pytest.mark.parametrize("way", ["link", "external", "virtual"])
def test_a_file_from_elsewhere_cannot_show_what_another_file_holds(copy, tmp_path, way):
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


@pytest.mark.parametrize("target", ["/", "/devices"])
def test_a_group_that_holds_itself_is_refused(copy, target):
    with h5py.File(copy, "a") as file:
        file["devices/again"] = file[target]
    with pytest.raises(UserError, match="a group is there twice"):
        netcdf.read(copy)


@pytest.mark.parametrize(
    ("kind", "length", "complaint"),
    [("f8", 2**29, "unpacks past the limit"), ("S60000", 2**20, "neither numbers nor text")],
)
def test_a_small_file_cannot_fill_the_memory(copy, kind, length, complaint):
    with h5py.File(copy, "a") as file:
        file.create_dataset("large", (length,), kind)
    with pytest.raises(UserError, match=complaint):
        netcdf.read(copy)


@pytest.mark.parametrize(
    ("variable", "attribute", "value"),
    [("weight", "DIMENSION_LIST", [1, 2]), ("benchmark", "_Netcdf4Dimid", 10**9)],
)
def test_dimensions_that_would_crash_the_library_are_refused(copy, variable, attribute, value):
    with h5py.File(copy, "a") as file:
        file[variable].attrs[attribute] = value
    with pytest.raises(UserError, match="dimensions are wrong"):
        netcdf.read(copy)
