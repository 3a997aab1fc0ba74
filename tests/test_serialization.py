"""_serialize_result on supported types."""

import json
import re
import sqlite3
from collections import ChainMap, OrderedDict, deque, namedtuple
from contextlib import closing
from datetime import date
from decimal import Decimal
from enum import Enum, Flag
from pathlib import PurePosixPath
from types import MappingProxyType
from unittest.mock import patch
from uuid import UUID

import pytest
from helpers import yield_forever
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import tools

Size, Access = Enum("Size", "SMALL"), Flag("Access", "READ WRITE")
Proxy = type("Proxy", (), {"__getattr__": lambda *_: list, "__str__": lambda self: "proxy"})
Point = namedtuple("Point", "x y")
SUPPORTED_VALUES = {
    "text": ('say "sí"', 'say "sí"'),
    "blank": ("\n", "(no output)"),
    "lone surrogate": ("a\udcc3o", "a?o"),
    "scalars": ([None, date(2027, 1, 2), Decimal("1.10")], '[null, "2027-01-02", "1.10"]'),
    "dates as keys": ({date(2027, 1, 2): "Bogotá"}, '{"2027-01-02": "Bogotá"}'),
    "other keys": ({None: 1, True: 2, (3, 4): 5}, '{"null": 1, "true": 2, "[3, 4]": 5}'),
    "colliding keys": ({1: "a", "1": "b"}, '[["1", "a"], ["1", "b"]]'),
    "sets and deques": (deque([{1}, frozenset([2])]), "[[1], [2]]"),
    "one list, twice": ([[1]] * 2, "[[1], [1]]"),
    "an object with __getattr__": (Proxy(), '"proxy"'),
    "a mapping": (MappingProxyType({"a": 1}), '{"a": 1}'),
    "a frozendict": (frozendict(a=(1, 2)), '{"a": [1, 2]}'),
    "a path and a UUID": ([PurePosixPath("a/b"), UUID(int=0)], f'["a/b", "{UUID(int=0)}"]'),
    "enums": ([Size.SMALL, Access.READ | Access.WRITE], '["Size.SMALL", "Access.READ|WRITE"]'),
}


@pytest.mark.parametrize("value, expected", SUPPORTED_VALUES.values(), ids=SUPPORTED_VALUES)
def test_supported_value_is_serialized(get_tool_result, caplog, value, expected):
    assert get_tool_result(lambda: value) == (expected, False)
    assert caplog.messages == []


@pytest.mark.parametrize("version", ["pydantic", "pydantic.v1"])
def test_pydantic_name_email_is_serialized_as_scalar(get_tool_result, version):
    email = pytest.importorskip(version).NameEmail("Ana", "ana@shop.example")
    assert get_tool_result(lambda: [email]) == ('["Ana <ana@shop.example>"]', False)


DUPLICATE_COLUMN_QUERY, EXPECTED_ROWS = "SELECT 1 id, 2 id", [[["id", 1], ["id", 2]]]


def test_sqlite_rows_keep_column_names(get_tool_result):
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        assert get_tool_result(db.execute("SELECT 7 units").fetchall)[0] == '[{"units": 7}]'
        assert (
            json.loads(get_tool_result(db.execute(DUPLICATE_COLUMN_QUERY).fetchall)[0])
            == EXPECTED_ROWS
        )
        by_day = {date(2027, 1, 2): db.execute("SELECT 7 units").fetchall()}
        assert get_tool_result(lambda: by_day)[0] == '{"2027-01-02": [{"units": 7}]}'
        assert get_tool_result(by_day.values)[0] == '[[{"units": 7}]]'


keys = st.one_of(st.none(), st.booleans(), st.floats(), st.dates(), st.binary(), st.text())
keys |= st.sampled_from([1, "1", (1, 2), frozenset([1]), Point(1, 2), object()])
CONTAINERS = [list, tuple, deque, lambda parts: [Point(1, b"odd"), parts, yield_forever()]]
MAPPINGS = [dict, OrderedDict, MappingProxyType, ChainMap, dict.values, dict.items]


def nest_values(inner):
    """Return a strategy for (container, its leaf values) pairs built from `inner`."""

    def build_container(parts, names, container):
        values = [value for value, _ in parts]
        contents = dict(zip(names, values, strict=False)) if container in MAPPINGS else values
        return container(contents), [leaf for _, leaf_values in parts for leaf in leaf_values]

    names = st.lists(keys, min_size=3, max_size=3, unique=True)
    return st.builds(
        build_container, st.lists(inner, max_size=3), names, st.sampled_from(CONTAINERS + MAPPINGS)
    )


def make_sqlite_row(leaf):
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("SELECT ? id, 2 id", [leaf]).fetchone()


leaves = st.builds(
    lambda number, wrap: (wrap(f"<leaf {number}>"), [f"<leaf {number}>"]),
    st.integers(),
    st.sampled_from(
        [
            str,
            make_sqlite_row,
            lambda leaf: {make_sqlite_row(leaf)},
            lambda leaf: {make_sqlite_row(leaf): 1}.keys(),
        ]
    ),
)


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(st.recursive(leaves, nest_values, max_leaves=12))
def test_nested_containers_keep_every_leaf(case):
    value, leaf_values = case
    with patch.dict(tools.FUNCTIONS, get_refund_policy=lambda: [value]):
        output = tools.run_tool("get_refund_policy", {})
    assert re.findall(r"<leaf -?\d+>", str(json.loads(output))) == leaf_values


def test_numpy_numbers_are_serialized(get_tool_result):
    np = pytest.importorskip("numpy")
    numbers = {np.int64(2027): [np.int64(5), np.float64(1.5), np.bool(True)]}
    assert json.loads(get_tool_result(lambda: numbers)[0]) == {"2027": ["5", 1.5, "True"]}


def test_sqlalchemy_rows_are_serialized(get_tool_result):
    sa = pytest.importorskip("sqlalchemy")
    with sa.create_engine("sqlite://").connect() as db:
        assert (
            json.loads(get_tool_result(db.execute(sa.text(DUPLICATE_COLUMN_QUERY)).all)[0])
            == EXPECTED_ROWS
        )
        assert (
            json.loads(
                get_tool_result(db.execute(sa.text(DUPLICATE_COLUMN_QUERY)).mappings().all)[0]
            )
            == EXPECTED_ROWS
        )


def test_sqlalchemy_row_with_unlabelled_column_keeps_values(get_tool_result):
    sa, orm = pytest.importorskip("sqlalchemy"), pytest.importorskip("sqlalchemy.orm")

    class Sale(orm.declarative_base()):
        __tablename__ = "sales"
        id, name = sa.Column(sa.Integer, primary_key=True), sa.Column(sa.String)

    with orm.Session(sa.create_engine("sqlite://")) as session:
        Sale.metadata.create_all(session.connection())
        session.add_all([Sale(name="lamp"), Sale(name="lamp")])
        rows = session.query(sa.func.count(Sale.id), Sale.name).group_by(Sale.name).all()
        assert get_tool_result(lambda: rows)[0] == '[[2, "lamp"]]'
        assert get_tool_result(lambda: rows[0]._mapping)[0] == '[2, "lamp"]'
        assert get_tool_result(session.query(Sale.name).first)[0] == '{"name": "lamp"}'
        assert "Omitted" in get_tool_result(session.query(Sale).first)[0]
