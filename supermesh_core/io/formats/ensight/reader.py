"""The steps and parts of an EnSight case."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from vtkmodules.vtkCommonDataModel import vtkDataObject

from supermesh_core.errors import FileError
from supermesh_core.grids.blocks import build_blocks
from supermesh_core.io.formats.blocks import ABSENT_AT_TIME, name_components, note_unreadable
from supermesh_core.io.formats.ensight import parts as gold
from supermesh_core.io.formats.ensight import version6
from supermesh_core.io.formats.ensight.case import Case, Source, Variable
from supermesh_core.io.formats.ensight.parts import Part
from supermesh_core.io.formats.ensight.records import Records, detect_encoding, open_records
from supermesh_core.io.formats.protocol import ResultMetadata, ResultReader, build_time_steps

_COMPONENT_COUNTS = {"scalar": 1, "vector": 3, "tensor symm": 6, "tensor asym": 9}
_TENSOR_COMPONENTS = {6: "XX YY ZZ XY YZ XZ", 9: "XX XY XZ YX YY YZ ZX ZY ZZ"}
_SYMMETRIC_ORDER = [0, 1, 2, 3, 5, 4]  # the file has XZ before YZ; ParaView reorders it too


class EnSightReader(ResultReader):
    """A case of EnSight Gold, or of the older EnSight 6."""

    suffixes = (".case", ".encas")
    _byte_order = ""  # that of the geometry: a variable file of EnSight 6 has no integer to show it

    @cached_property
    def _case(self) -> Case:
        return Case(self.path)

    @property
    def _sources(self) -> list[Source]:
        return [self._case.geometry, *(variable.source for variable in self._case.variables)]

    @cached_property
    def _times(self) -> list[float]:
        """Those of the variables; those of the geometry only if no variable has any."""
        geometry_set, *time_sets = (source.time_set for source in self._sources)
        times = {time for time_set in set(time_sets) for time in self._case.get_times(time_set)}
        return sorted(times or set(self._case.get_times(geometry_set)))

    def list_referenced_files(self) -> list[Path]:
        return [
            self._case.locate_step(source, index)[0]
            for source in self._sources
            for index in range(len(self._case.get_times(source.time_set)) or 1)
        ]

    def read_metadata(self) -> ResultMetadata:
        return ResultMetadata(build_time_steps(self._times))

    def read_step(self, step_index: int) -> vtkDataObject:
        time = self._times[step_index] if self._times else 0.0
        parts, absent = self._read_geometry(time), {}
        for variable in self._case.variables:
            times = self._case.get_times(variable.source.time_set)
            if time in times or not times:
                self._add_variable(parts, variable, _find_step(times, time))
            else:
                absent[variable.name] = ABSENT_AT_TIME
        for part in parts.values():
            note_unreadable(part.grid, absent)
        blocks = build_blocks((part.name, part.grid) for part in parts.values() if part.sections)
        for name, (time_set, values) in self._case.constants.items():
            index = _find_step(self._case.get_times(time_set), time) if len(values) > 1 else 0
            for part in parts.values():
                part.grid.field_data[name] = [values[index]]
        return blocks

    def _read_geometry(self, time: float) -> dict[int, Part]:
        source, connectivity_step = self._case.geometry, self._case.connectivity_step
        read_parts = gold.read_parts if self._case.is_gold else version6.read_parts
        with self._open(source, _find_step(self._case.get_times(source.time_set), time)) as records:
            parts, self._byte_order = read_parts(records), records.byte_order
            last_part = [*parts.values()][-1]
            if connectivity_step is None and last_part.grid.n_points and not last_part.sections:
                raise EOFError("The last part has no elements.")
        if connectivity_step is not None:
            with self._open(source, connectivity_step) as records:
                moved_parts, parts = parts, read_parts(records)
                for number, part in parts.items():
                    part.grid.points[:] = moved_parts[number].grid.points
        return parts

    def _add_variable(self, parts: dict[int, Part], variable: Variable, step_index: int) -> None:
        count = _COMPONENT_COUNTS[variable.variable_type]
        read_values = gold.read_values if self._case.is_gold else version6.read_values
        with self._open(variable.source, step_index) as records:
            records.byte_order = "" if self._case.is_gold else self._byte_order
            arrays = read_values(records, parts, variable.location, count)
        for number, values in arrays.items():
            grid = parts[number].grid
            if not grid.n_cells:
                continue
            target = grid.point_data if variable.location == "node" else grid.cell_data
            values = values[:, _SYMMETRIC_ORDER] if count == 6 else values
            target.set_array(values[:, 0] if count == 1 else values, variable.name)
            components = _TENSOR_COMPONENTS.get(count, "").split()
            name_components(target.VTKObject.GetArray(variable.name), components)

    @contextmanager
    def _open(self, source: Source, step_index: int) -> Iterator[Records]:
        encoding = detect_encoding(self._case.locate_step(self._case.geometry, 0)[0])
        path, index_in_file = self._case.locate_step(source, step_index)
        try:
            yield open_records(path, index_in_file, encoding, self._case.is_gold)
        except (EOFError, StopIteration, LookupError, ValueError) as error:
            raise FileError(
                f"{path.name} is damaged or cut short, or does not fit the other files."
            ) from error


def _find_step(times: list[float], time: float) -> int:
    """The last written step that is not after `time`; a restart may repeat a time."""
    candidates = [(other, index) for index, other in enumerate(times) if other <= time]
    return max(candidates, default=(time, 0))[1]
