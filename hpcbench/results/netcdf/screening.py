"""Refuses the files that netCDF's library must not open. It follows links as it opens one, so h5py looks first."""

import h5py
import numpy as np
from h5py import h5a, h5d, h5f, h5g, h5l, h5o, h5t

# HDF5 lets a file take its content from others, which a shared site would then show.
_ELSEWHERE = "a variable lies in another file"


def require_harmless(content: bytes) -> None:
    """Raises ValueError."""
    try:
        root = h5o.open(h5f.open_file_image(content), b"/")
    except (ValueError, OSError):
        raise ValueError("it is cut short, or its header is wrong") from None
    links: dict[bytes, int] = {}
    root.links.visit(lambda path, link: links.update({path: link.type}), info=True)
    if set(links.values()) - {h5l.TYPE_HARD}:
        raise ValueError(_ELSEWHERE)
    groups = {root}
    for found in (h5o.open(root, path) for path in links):
        if isinstance(found, h5d.DatasetID):
            _check_variable(found, len(links))
        elif isinstance(found, h5g.GroupID):
            # netCDF would never come out of a group that holds itself.
            if found in groups:
                raise ValueError("a group is there twice")
            groups.add(found)


def _check_variable(variable: h5d.DatasetID, most_dimensions: int) -> None:
    settings, kind = variable.get_create_plist(), variable.dtype
    if settings.get_external_count() or settings.get_layout() == h5d.VIRTUAL:
        raise ValueError(_ELSEWHERE)
    # An element of any other type could be of any size.
    if not (kind.kind in "fiu" or kind == "S1" or (kind.kind == "O" and h5py.check_string_dtype(kind))):
        raise ValueError("a variable is neither numbers nor text")
    # netCDF crashes on these two attributes, if they are not as it writes them.
    if h5a.exists(variable, b"DIMENSION_LIST"):
        scales = h5a.open(variable, b"DIMENSION_LIST")
        if scales.get_type().get_class() != h5t.VLEN or scales.shape != (variable.rank,):
            raise ValueError("a variable's dimensions are wrong")
    if h5a.exists(variable, b"CLASS"):
        number = np.asarray(h5py.Dataset(variable).attrs.get("_Netcdf4Dimid", 0)).item()
        if not 0 <= number <= most_dimensions:
            raise ValueError("a variable's dimensions are wrong")
