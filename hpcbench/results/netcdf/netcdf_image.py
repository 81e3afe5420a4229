"""A netCDF file in memory, read as the HDF5 file that it is. netCDF's own library takes twice as long."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5d, h5f, h5o, h5s

from hpcbench.results.group import Variable

# netCDF stores each dimension as a dataset with a number, and lists those numbers on each variable.
_NUMBER, _NUMBERS = b"_Netcdf4Dimid", b"_Netcdf4Coordinates"
_ONLY_A_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
# Before a variable that has a dimension's name, and does not hold its labels.
_RENAMED = "_nc4_non_coord_"
_AS_WRITTEN = h5py.h5.INDEX_CRT_ORDER
# HDF5 lets a file take its content from others, which a shared site would then show.
_ELSEWHERE = "a variable lies in another file"


class StoredVariable(NamedTuple):
    dataset: Any
    shape: tuple[int, ...]
    # What it is read as: for HDF5, and for numpy.
    kind: Any
    dtype: np.dtype

    @property
    def unpacked_bytes(self) -> int:
        return math.prod(self.shape) * (1 if self.dtype == "S1" else 8)


class Image:
    """It closes when it is dropped."""

    def __init__(self, content: bytes) -> None:
        try:
            root = h5o.open(h5f.open_file_image(content), b"/")
        except (ValueError, OSError):
            raise ValueError("it is cut short, or its header is wrong") from None
        self.attributes = h5py.Group(root).attrs
        # By path, the root's being empty: the variables, in the order of their writing.
        self.groups: dict[str, dict[str, StoredVariable]] = {"": {}}
        self._dimensions: dict[int, str] = {}
        links: dict[bytes, int] = {}
        root.links.visit(lambda path, link: links.update({path: link.type}), info=True, idx_type=_AS_WRITTEN)
        for path, link in links.items():
            if link != h5py.h5l.TYPE_HARD:
                raise ValueError(_ELSEWHERE)
            if isinstance(found := h5o.open(root, path), h5d.DatasetID):
                self._add(*path.decode().rpartition("/")[::2], found)
            else:
                self.groups[path.decode()] = {}

    def text(self, name: str) -> str:
        if isinstance(value := self.attributes[name], h5py.Empty):
            return ""
        value = np.asarray(value).item()
        return value.decode() if isinstance(value, bytes) else str(value)

    def read(self, stored: StoredVariable) -> Variable:
        dataset, shape, kind, dtype = stored
        if dataset.get_offset() is None and _lies_elsewhere(dataset):
            raise ValueError(_ELSEWHERE)
        numbers = _attribute(dataset, _NUMBERS).tolist() if shape else []
        if len(numbers) != len(shape):
            raise ValueError("a variable's dimensions are not all named")
        values = np.zeros(shape, dtype)
        if values.size:
            dataset.read(h5s.ALL, h5s.ALL, values, kind)
        if dtype.kind == "O":
            values = np.array([it.decode(errors="replace") for it in values.flat], object).reshape(shape)
        return Variable(tuple(self._dimensions[number] for number in numbers), values)

    def _add(self, group: str, name: str, dataset: Any) -> None:
        if h5a.exists(dataset, b"CLASS"):
            self._dimensions[int(_attribute(dataset, _NUMBER).item())] = name
            if h5py.h5ds.get_scale_name(dataset).startswith(_ONLY_A_DIMENSION):
                return
        shape = dataset.get_space().get_simple_extent_dims()
        kind, dtype = _type_of(dataset.get_type().encode())
        self.groups[group][name.removeprefix(_RENAMED)] = StoredVariable(dataset, shape, kind, dtype)


@lru_cache(maxsize=64)
def _type_of(description: bytes) -> tuple[Any, np.dtype]:
    """A file has hundreds of variables of a few types."""
    kind = h5py.h5t.decode(description)
    dtype = kind.dtype
    if dtype == "S1":
        # In the file's own type, which spares HDF5 from converting characters one by one.
        return kind, np.dtype("S1")
    if dtype.kind in "fiu" and dtype.itemsize <= 8:
        dtype = np.dtype(f"{dtype.kind}{dtype.itemsize}")
    elif not (dtype.kind == "O" and h5py.check_string_dtype(dtype)):
        raise ValueError("a variable is neither numbers nor text")
    return h5py.h5t.py_create(dtype), dtype


def _attribute(dataset: Any, name: bytes) -> np.ndarray:
    attribute = h5a.open(dataset, name)
    values = np.empty(attribute.shape, np.int32)
    attribute.read(values, h5py.h5t.NATIVE_INT32)
    return values


def _lies_elsewhere(dataset: Any) -> bool:
    settings = dataset.get_create_plist()
    return bool(settings.get_external_count() or settings.get_layout() == h5d.VIRTUAL)
