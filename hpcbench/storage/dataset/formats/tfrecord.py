"""TensorFlow's records: a length, its checksum, an Example, and its checksum."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO

import numpy as np
from google_crc32c import extend, value

from hpcbench.storage.dataset.formats.checks import agreeing
from hpcbench.storage.dataset.noise import Noise
from hpcbench.storage.fs.reader import Cursor, Damaged, Source
from hpcbench.storage.spec.dataset_layout import Recipe

_HEADER = struct.Struct("<QI")
_CRC = struct.Struct("<I")
_FRAMING = _HEADER.size + _CRC.size
_MASK_DELTA = 0xA282EAD8
_FEWEST_ALIKE = 32


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, start: bytes, rest: int = 0) -> bytes:
    """The start of a protobuf field whose last `rest` bytes are written later."""
    return bytes([number << 3 | 2]) + _varint(len(start) + rest) + start


def _example_start(side: int) -> bytes:
    """An Example with the features `size` and `image`, up to the image's bytes."""
    pixels = side * side
    size = _field(1, b"size") + _field(2, _field(3, _field(1, _varint(side))))
    image = _field(1, b"image") + _field(2, _field(1, _field(1, b"", pixels), pixels), pixels)
    return _field(1, _field(1, size) + _field(1, image, pixels), pixels)


def write(file: BinaryIO, recipe: Recipe, side: int, noise: Noise) -> None:
    example = _example_start(side)
    length = struct.pack("<Q", len(example) + side * side)
    start, start_crc = length + _CRC.pack(masked(value(length))) + example, value(example)
    for _ in range(recipe.samples):
        file.write(start)
        crc = start_crc
        for piece in noise.take(side * side):
            crc = extend(crc, piece)
            file.write(piece)
        file.write(_CRC.pack(masked(crc)))


def _length(header: bytes | memoryview) -> int:
    length, crc = _HEADER.unpack(header)
    if masked(value(header[:8])) != crc:
        raise Damaged("is corrupt: the checksum of a record's length is wrong")
    return int(length)


def _checked_size(source: Source, recipe: Recipe, first_length: int) -> float:
    records, rest = divmod(source.size, first_length + _FRAMING)
    if not rest and recipe.disagreement(first_length) is None:
        return agreeing(recipe, records, first_length)
    if rest:
        _hop(source, recipe, 0, 0)
    return agreeing(recipe, recipe.samples, source.size / recipe.samples - _FRAMING)


def sample_bytes(source: Source, recipe: Recipe) -> float:
    return _checked_size(source, recipe, _length(source.read(0, _HEADER.size)))


def _hop(source: Source, recipe: Recipe, first: int, count: int) -> tuple[int, int]:
    """Where some records lie among records of unequal length. It hops over all, to see that they are there."""
    offset = start = stop = 0
    for record in range(1, recipe.samples + 1):
        offset += _length(source.read(offset, _HEADER.size)) + _FRAMING
        start = offset if record == first else start
        stop = offset if record == first + count else stop
    if offset > source.size:
        raise Damaged(f"is truncated: it ends before byte {offset:,}")
    if offset < source.size:
        raise Damaged(f"holds more than dataset.num_samples_per_file ({recipe.samples}) records")
    return start, stop


def _span(source: Source, recipe: Recipe, first: int, count: int) -> tuple[int, int]:
    if count == recipe.samples:
        return 0, source.size
    frame = _length(source.read(0, _HEADER.size)) + _FRAMING
    if frame * recipe.samples == source.size:
        return first * frame, (first + count) * frame
    return _hop(source, recipe, first, count)


def read(source: Source, recipe: Recipe, first: int, count: int) -> Iterator[int]:
    span = _span(source, recipe, first, count)
    if problem := recipe.disagreement(source.size / recipe.samples - _FRAMING):
        sample_bytes(source, recipe)
        raise Damaged(problem)
    cursor, left = Cursor(source, *span), count
    while left:
        _pass_one(cursor)
        done = 1 + _pass_alike(cursor, left - 1)
        done += _pass_buffered(cursor, left - done)
        left -= done
        if not left and cursor.left:
            raise Damaged(f"holds more than dataset.num_samples_per_file ({recipe.samples}) records")
        yield done


def _pass_one(cursor: Cursor) -> None:
    """A record that may span reads."""
    crc = 0
    for piece in cursor.pieces(_length(cursor.take(_HEADER.size))):
        crc = extend(crc, piece)
    if cursor.take(_CRC.size) != _CRC.pack(masked(crc)):
        raise Damaged("is corrupt: a record's checksum is wrong")


def _pass_alike(cursor: Cursor, most: int) -> int:
    """Many small records of one length, with one checksum over them all, where a loop would cost more.

    Bytes followed by their own CRC change a running CRC by a constant, whatever they are. So once the stored
    CRCs are unmasked, sound records give what as many records of zeros give, and a damaged one does not.
    """
    view = cursor.view
    if len(view) < _FEWEST_ALIKE * _FRAMING:
        return 0
    header = bytes(view[: _HEADER.size])
    frame = _length(header) + _FRAMING
    if (count := min(most, len(view) // frame)) < _FEWEST_ALIKE:
        return 0
    records = view[: count * frame]
    if not (np.ndarray(count, "<u8", records, 0, frame) == frame - _FRAMING).all():
        return 0
    records = memoryview(bytearray(records)) if records.readonly else records
    stored = np.ndarray(count, "<u4", records, frame - _CRC.size, frame)
    rotated = stored - np.uint32(_MASK_DELTA)
    stored[:] = rotated << 15 | rotated >> 17
    if value(records) != _crc_of_sound(header, count):
        raise Damaged("is corrupt: a record's checksum is wrong")
    cursor.advance(count * frame)
    return count


@lru_cache(maxsize=4096)
def _crc_of_sound(header: bytes, count: int) -> int:
    zeros = bytes(_length(header))
    return int(value((header + zeros + _CRC.pack(value(zeros))) * count))


def _pass_buffered(cursor: Cursor, most: int) -> int:
    """The records that lie whole in what has been read."""
    view, position, size = cursor.view, 0, len(cursor.view)
    header_at, crc_at = _HEADER.unpack_from, _CRC.unpack_from
    known, done = None, 0
    while done < most and position + _FRAMING <= size:
        header = header_at(view, position)
        if header != known:
            known, length = header, _length(view[position : position + 12])
        end = position + 12 + length
        if end + 4 > size:
            break
        if masked(value(view[position + 12 : end])) != crc_at(view, end)[0]:
            raise Damaged("is corrupt: a record's checksum is wrong")
        position, done = end + 4, done + 1
    cursor.advance(position)
    return done
