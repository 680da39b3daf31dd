"""XDMF in the layouts of dolfinx, FEniCS, meshio, OpenGeoSys and PETSc."""

import h5py
import meshio
import numpy as np
import pytest
import pyvista as pv

from supermesh_core.errors import FileError
from supermesh_core.io.results import ResultFile, list_referenced_files, read_result

POINTS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) + 1 / 3
TRIANGLES = np.array([[0, 1, 2], [1, 2, 3]])
X = POINTS[:, 0]
MESH_POINTER = "/Xdmf/Domain/Grid[@GridType='Uniform'][1]/*[self::Topology or self::Geometry]"
INCLUDE_MESH = f'<xi:include xpointer="xpointer({MESH_POINTER})"/>'


def format_item(values):
    values = np.asarray(values)
    number_type = "Float" if values.dtype.kind == "f" else "Int"
    shape, text = (" ".join(map(str, each)) for each in (values.shape, values.ravel()))
    return f'<DataItem NumberType="{number_type}" Dimensions="{shape}">{text}</DataItem>'


def format_mesh(points=POINTS, cells=TRIANGLES, topology="Triangle"):
    return (
        f'<Topology TopologyType="{topology}">{format_item(cells)}</Topology>'
        f'<Geometry GeometryType="{"XYZ"[: points.shape[1]]}">{format_item(points)}</Geometry>'
    )


def format_attribute(name, values, centre="Node", attribute_type="Scalar"):
    item = values if isinstance(values, str) else format_item(values)
    options = f'Name="{name}" Center="{centre}" AttributeType="{attribute_type}"'
    return f"<Attribute {options}>{item}</Attribute>"


def format_grid(*content, name="mesh"):
    return f'<Grid Name="{name}" GridType="Uniform">{"".join(content)}</Grid>'


def format_series(frames):
    grids = "".join(format_grid(content, f'<Time Value="{time}"/>') for time, content in frames)
    return f'<Grid GridType="Collection" CollectionType="Temporal">{grids}</Grid>'


def format_function(name, family, degree, cell_values):
    """A checkpoint's function, from (cells, degrees of freedom), in a shuffled vector."""
    indices = np.random.default_rng(0).permutation(cell_values.size)
    vector = cell_values.ravel()[np.argsort(indices)]
    return (
        f'<Attribute ItemType="FiniteElementFunction" ElementFamily="{family}" Center="Other" '
        f'ElementDegree="{degree}" Name="{name}">{format_item(indices)}{format_item(vector)}'
        "</Attribute>"
    )


def get_component_names(arrays, name):
    array = arrays.VTKObject.GetArray(name)
    return " ".join(map(array.GetComponentName, range(array.GetNumberOfComponents())))


@pytest.fixture
def write_xdmf(tmp_path):
    def write(*grids):
        (tmp_path / "run.xdmf").write_text(
            '<?xml version="1.0"?><!DOCTYPE Xdmf SYSTEM "Xdmf.dtd" []>'
            '<Xdmf Version="3.0" xmlns:xi="https://www.w3.org/2001/XInclude">'
            f"<Domain>{''.join(grids)}</Domain></Xdmf>"
        )
        return tmp_path / "run.xdmf"

    return write


def test_dolfinx_functions_share_one_mesh_at_each_time(write_xdmf):
    pressure = [(t, INCLUDE_MESH + format_attribute("p", X + t)) for t in (0, 0.5, 2)]
    flux = [(t, INCLUDE_MESH + format_attribute("q", POINTS[:2] * t, "Cell")) for t in (0, 2)]
    result = ResultFile(
        write_xdmf(format_grid(format_mesh()), *map(format_series, (pressure, flux)))
    )
    assert result.times == [0, 0.5, 2]
    last, middle = result.read_data(), result.read_data(1)
    np.testing.assert_array_equal(last.points[:, :2], POINTS)
    np.testing.assert_array_equal(last.point_data["p"], X + 2)
    np.testing.assert_array_equal(last.cell_data["q"], POINTS[:2] * 2)
    assert (list(middle.point_data), list(middle.cell_data), middle.n_cells) == (["p"], [], 2)
    assert list(middle["supermesh_unreadable"]) == ["q: not written at this time"]


def test_cell_tags_in_another_order_do_not_double_the_mesh(write_xdmf):
    tags = format_mesh(cells=TRIANGLES[::-1]) + format_attribute("material", [7, 8], "Cell")
    series = format_series([(0, INCLUDE_MESH + format_attribute("p", X))])
    grid = read_result(write_xdmf(format_grid(format_mesh()), format_grid(tags), series))
    assert (list(grid["material"]), list(grid["p"])) == ([8, 7], list(X))


def test_dolfinx_mesh_tags_become_labels_and_patches(write_xdmf):
    cell_tags = format_mesh(cells=[[3, 1, 2]]) + format_attribute("material", [7], "Cell")
    facets = format_mesh(cells=[[0, 1], [2, 3], [0, 2]], topology="PolyLine")
    path = write_xdmf(
        format_grid(format_mesh()),
        format_grid(cell_tags, name="cells"),
        format_grid(facets, format_attribute("tags", [1, 1, 4], "Cell"), name="facets"),
        format_series([(0, INCLUDE_MESH + format_attribute("p", X))]),
    )
    data = read_result(path)
    counts = dict(zip(data.keys(), (block.n_cells for block in data), strict=True))
    assert counts == {"mesh": 2, "facets_1": 2, "facets_4": 1}
    assert list(data["mesh"]["material"]) == [-1, 7]


@pytest.mark.parametrize(
    ("attribute_type", "written", "expected", "names"),
    [
        ("Tensor6", [1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6], "XX XY XZ YY YZ ZZ"),
        ("Tensor", [1, 2, 0, 2, 3, 0, 0, 0, 0], [1, 2, 0, 2, 3, 0, 0, 0, 0], "XX XY XZ YX YY"),
        ("Tensor", [1, 2, 2, 3, 0, 0, 0, 0, 0], [1, 2, 0, 2, 3, 0, 0, 0, 0], "XX XY XZ YX YY"),
        ("Tensor", [1, 0, 0, 3, 0, 0, 0, 0, 0], [1, 0, 0, 0, 3, 0, 0, 0, 0], "XX XY XZ YX YY"),
    ],
)
def test_tensor_components_are_named(write_xdmf, attribute_type, written, expected, names):
    attribute = format_attribute("s", np.tile(written, (4, 1)) * 1.0, "Node", attribute_type)
    grid = read_result(write_xdmf(format_grid(format_mesh(), attribute)))
    assert list(grid["s"][0]) == expected
    assert get_component_names(grid.point_data, "s").startswith(names)


def test_repeated_time_takes_the_last_grid(write_xdmf):
    first = format_mesh(cells=TRIANGLES[:1], points=POINTS[:3]) + format_attribute("p", X[:3])
    frames = [(0, first), (1, first), (1, format_mesh() + format_attribute("p", X + 5))]
    result = ResultFile(write_xdmf(format_series(frames)))
    assert result.times == [0, 1]
    np.testing.assert_array_equal(result.read_data()["p"], X + 5)


@pytest.mark.parametrize(
    ("topology", "points", "cells", "edges"),
    [
        ("Triangle", POINTS, TRIANGLES, [(1, 2), (0, 2), (0, 1)]),
        (
            "Tetrahedron",
            np.vstack([np.zeros(3), np.eye(3), np.ones(3)]),
            np.array([[0, 1, 2, 3], [1, 2, 3, 4]]),
            [(2, 3), (1, 3), (1, 2), (0, 3), (0, 2), (0, 1)],
        ),
    ],
)
def test_checkpoint_functions_keep_their_degree(write_xdmf, topology, points, cells, edges):
    vertices = points[cells]
    nodes = np.hstack([vertices, vertices[:, edges].mean(axis=2)])
    mesh = format_mesh(points, cells, topology)
    functions = [
        format_function("u", "CG", 2, nodes.transpose(0, 2, 1) ** 2),
        format_function("p", "CG", 1, vertices[..., 0]),
        format_function("k", "DG", 0, np.array([3.0, 4])),
        format_function("flux", "RT", 1, vertices[..., 0]),
    ]
    grid = read_result(write_xdmf(*(format_series([(0, mesh + each)]) for each in functions)))
    assert grid.n_points == len(np.unique(np.vstack(nodes).round(9), axis=0))
    np.testing.assert_allclose(grid["u"], grid.points[:, : points.shape[1]] ** 2)
    np.testing.assert_allclose(grid["p"], grid.points[:, 0])
    assert list(grid.cell_data["k"]) == [3, 4]
    assert list(grid["supermesh_unreadable"]) == ["flux: RT elements of degree 1 are not supported"]
    for edge in grid.get_cell(1).edges:
        np.testing.assert_allclose(edge.points[2], edge.points[:2].mean(axis=0))


def test_discontinuous_checkpoint_function_keeps_its_jump(write_xdmf):
    values = np.array([[1.0, 2, 3], [4, 5, 6]])
    grid = read_result(
        write_xdmf(format_grid(format_mesh(), format_function("s", "DG", 1, values)))
    )
    np.testing.assert_array_equal(grid["s"][grid.cell_connectivity], values.ravel())


@pytest.mark.parametrize("data_format", ["XML", "HDF", "Binary"])
def test_meshio_mixed_topology_is_read(tmp_path, data_format):
    points = np.vstack([POINTS, [2, 1]])
    cells = [("quad", [[0, 1, 3, 2]]), ("triangle", [[1, 4, 3]]), ("line", [[0, 1]])]
    mesh = meshio.Mesh(points, cells, {"u": points * 2}, {"c": [[1.5], [2.5], [3.5]]})
    mesh.write(tmp_path / "run.xdmf", data_format=data_format)
    result = ResultFile(tmp_path / "run.xdmf")
    grid = result.read_data()
    assert (result.times, list(grid["c"])) == ([], [1.5, 2.5, 3.5])
    assert list(grid.cells) == [4, 0, 1, 3, 2, 3, 1, 4, 3, 2, 0, 1]
    np.testing.assert_allclose(grid["u"], points * 2, rtol=1e-15)


def test_meshio_series_is_read_and_refused_when_truncated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # meshio writes the heavy data there
    with meshio.xdmf.TimeSeriesWriter("run.xdmf") as writer:
        writer.write_points_cells(POINTS, [("triangle", TRIANGLES)])
        for time in (0, 0.25, 1):
            writer.write_data(time, point_data={"u": X + time})
    result = ResultFile(tmp_path)
    for index, time in enumerate((0, 0.25, 1)):
        np.testing.assert_array_equal(result.read_data(index)["u"], X + time)
    assert list_referenced_files(result.file) == [tmp_path / "run.h5"]
    for path in (tmp_path / "run.h5", tmp_path / "run.xdmf"):
        content = path.read_bytes()
        for length in (0, len(content) // 2, len(content) - 2):
            path.write_bytes(content[:length])
            with pytest.raises(FileError, match=r"run\.xdmf: it is damaged or cut short"):
                read_result(tmp_path / "run.xdmf")
        path.write_bytes(content)


@pytest.mark.parametrize(
    "template",
    [
        '<DataItem Format="HDF" Dimensions="4">run.h5:/u|{0} 0:1 1:1 4:3 4</DataItem>',
        '<DataItem ItemType="HyperSlab" Dimensions="4"><DataItem Dimensions="3 2">{0} 0 1 1 1 4'
        '</DataItem><DataItem Format="HDF" Dimensions="3 4">D:\\run.h5:/u</DataItem></DataItem>',
    ],
)
def test_each_time_reads_its_slice_of_one_data_set(tmp_path, write_xdmf, template):
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file["u"] = np.add.outer([0, 10, 20], X).astype(">f8")
    include = '<xi:include xpointer="element(/1/1/1/1/{})"/>'
    meshes = [format_mesh(), *[include.format(1) + include.format(2)] * 2]
    frames = [
        (i, mesh + format_attribute("u", template.format(i))) for i, mesh in enumerate(meshes)
    ]
    result = ResultFile(write_xdmf(format_series(frames)))
    for index in range(3):
        np.testing.assert_array_equal(result.read_data(index)["u"], X + 10 * index)


def test_time_list_references_and_joined_components_are_read(write_xdmf):
    reference = '<DataItem Reference="XML">/Xdmf/Domain/DataItem[1]</DataItem>'
    joined = '<DataItem ItemType="Function" Function="JOIN($0, $1)">{}{}</DataItem>'
    grids = "".join(
        format_grid(format_mesh(), format_attribute("v", joined.format(reference, format_item(y))))
        for y in (X * 0, X * 2)
    )
    times = f'<Time TimeType="List">{format_item([0.5, 4])}</Time>'
    series = f'<Grid GridType="Collection" CollectionType="Temporal">{times}{grids}</Grid>'
    result = ResultFile(write_xdmf(format_item(X), series))
    assert result.times == [0.5, 4]
    np.testing.assert_array_equal(result.read_data()["v"], np.outer(X, [1, 2]))


@pytest.mark.parametrize(
    ("topology", "shape"),
    [
        ("3DCoRectMesh", "2 3 4"),
        ("3DSMesh", "2 3 4"),
        ("3DRectMesh", "2 3 4"),
        ("3DRectMesh", "4 3 2"),
    ],
)
def test_structured_grid_has_x_as_its_fastest_axis(write_xdmf, topology, shape):
    image = pv.ImageData(dimensions=(4, 3, 2), origin=(1, 2, 3), spacing=(0.5, 2, 4))
    geometry_type, arrays = {
        "3DCoRectMesh": ("ORIGIN_DXDYDZ", [image.origin[::-1], image.spacing[::-1]]),
        "3DRectMesh": ("VXVYVZ", list(map(np.unique, image.points.T))),
        "3DSMesh": ("XYZ", [image.points]),
    }[topology]
    content = format_grid(
        f'<Topology TopologyType="{topology}" Dimensions="{shape}"/>',
        f'<Geometry GeometryType="{geometry_type}">{"".join(map(format_item, arrays))}</Geometry>',
        format_attribute("x", image.cell_centers().points[:, 0].reshape(1, 2, 3), "Cell"),
    )
    grid = read_result(write_xdmf(content))
    np.testing.assert_array_equal(grid.points, image.points)
    np.testing.assert_allclose(grid["x"], grid.cell_centers().points[:, 0])


def test_spatial_collection_gives_named_blocks_with_polyhedra(write_xdmf):
    corners = np.vstack([np.zeros(3), np.eye(3)])
    faces = [16, 4, 3, 0, 2, 1, 3, 0, 1, 3, 3, 0, 3, 2, 3, 1, 2, 3]
    bolt = format_grid(format_mesh(corners, faces, "Mixed"), name="bolt")
    nut = format_grid(format_mesh(corners * 2 + 5, [[0, 1, 2, 3]], "Tetrahedron"), name="nut")
    data = read_result(write_xdmf(f'<Grid GridType="Collection">{bolt}{nut}</Grid>'))
    assert [data[name].volume for name in ("bolt", "nut")] == pytest.approx([1 / 6, 8 / 6])


def test_include_reads_a_local_file_and_names_a_missing_one(tmp_path, write_xdmf):
    path = write_xdmf('<xi:include href="steps/0.xmf" xpointer="xpointer(//Xdmf/Domain/Grid)"/>')
    with pytest.raises(FileError, match=r"No such file or directory: .*0\.xmf"):
        read_result(path)
    (tmp_path / "steps").mkdir()
    grid = format_grid(format_mesh(), format_attribute("u", X))
    (tmp_path / "steps/0.xmf").write_text(f"<Xdmf><Domain>{grid}</Domain></Xdmf>")
    np.testing.assert_array_equal(read_result(path)["u"], X)
