"""_serialize_result on unsupported types: neither placeholder nor warning shows the value."""

import io
import json
import shutil
import sqlite3
from collections import namedtuple
from contextlib import closing
from dataclasses import make_dataclass
from types import SimpleNamespace
from typing import Annotated

import pydantic
import pytest
from fake_api import echo_tool_result, make_tool_response, make_tool_use
from helpers import SECRET, Account, make_raiser, yield_forever

Box = make_dataclass("Box", ["held"], slots=True)
Pair = namedtuple("Pair", "left right")
CUSTOM_STR = {"__str__": lambda self: SECRET}


UNSUPPORTED_VALUES = {
    "bytes": SECRET.encode(),
    "a bytearray": bytearray(SECRET.encode()),
    "a memoryview": memoryview(SECRET.encode()),
    "a file": io.StringIO(SECRET),
    "an iterator": yield_forever(),
    "another iterable": range(10**12),
    "the default repr": object(),
    "only a repr": type("ReprWrapper", (), {"__repr__": lambda self: repr(Account())})(),
    "a namespace": SimpleNamespace(account=Account()),
    "a dataclass": Box(SECRET),
    "a dataclass with __str__": make_dataclass("Login", [], namespace=CUSTOM_STR)(),
    "a named tuple": Pair(1, SECRET),
    "a named tuple with __str__": type("Login", (Pair,), CUSTOM_STR)(1, SECRET),
    "a named tuple of the standard library": shutil.disk_usage("/"),
}


@pytest.mark.parametrize("value", UNSUPPORTED_VALUES.values(), ids=UNSUPPORTED_VALUES)
def test_unsupported_type_becomes_placeholder(assert_omitted, value):
    assert_omitted(value)


@pytest.mark.parametrize("version", ["pydantic", "pydantic.v1"])
def test_pydantic_models_and_dataclasses_become_placeholders(assert_omitted, version):
    pydantic = pytest.importorskip(version)

    class Model(pydantic.BaseModel):
        password: str = pydantic.Field(SECRET, exclude=True)

    @pydantic.dataclasses.dataclass
    class Login:
        password: str = pydantic.Field(SECRET, exclude=True)

    class LoginWithStr(Login):
        def __str__(self):
            return repr(self)

    for value in (Model(), Login(SECRET), LoginWithStr(SECRET)):
        assert_omitted(value)


@pytest.mark.skipif(pydantic.VERSION < "2", reason="needs pydantic 2")
def test_model_with_json_only_redaction_becomes_placeholder(assert_omitted):
    redacted_type = Annotated[
        str, pydantic.PlainSerializer(lambda number: "****", when_used="json")
    ]
    assert_omitted(pydantic.create_model("Card", number=(redacted_type, SECRET))())


TABLES = {
    "pandas": lambda pd: [pd.DataFrame([SECRET]), pd.Series([SECRET])],
    "polars": lambda pl: [pl.DataFrame({"n": [SECRET]}), pl.Series([SECRET])],
    "pyarrow": lambda pa: [pa.table({"n": [SECRET]}), pa.array([SECRET])],
    "numpy": lambda np: [np.array([SECRET])],
}


@pytest.mark.parametrize("library", TABLES)
def test_tables_and_arrays_become_placeholders(assert_omitted, library):
    for table in TABLES[library](pytest.importorskip(library)):
        for value in (table, SimpleNamespace(table=table)):
            assert_omitted(value)


def test_sqlite_cursor_becomes_placeholder(assert_omitted):
    with closing(sqlite3.connect(":memory:")) as db:
        cursor = db.execute("SELECT 7 units")
        assert_omitted(cursor)
        assert len(cursor.fetchall()) == 1  # The cursor was not consumed.


def test_sqlalchemy_url_becomes_placeholder(assert_omitted):
    assert_omitted(pytest.importorskip("sqlalchemy").make_url(f"postgresql://ana:{SECRET}@db/shop"))


def test_cyclic_or_deeply_nested_result_becomes_one_placeholder(get_tool_result, caplog):
    tree, deep, graph = {"children": []}, [], [[] for _ in range(50)]
    tree["children"] += [{"parent": tree}, {"parent": tree}]
    for node in graph:
        node += graph
    for _ in range(100_000):
        deep = [deep, deep]
    for value in (tree, deep, graph):
        caplog.clear()
        output, is_error = get_tool_result(lambda value=value: value)
        (warning,) = caplog.messages
        assert output.startswith("[Omitted:") and not is_error
        assert all(f"{type(value).__name__} (cyclic" in message for message in (output, warning))


def test_cyclic_result_visits_each_value_once(get_tool_result):
    visits = []
    leaf = type("Leaf", (), {"__str__": lambda self: visits.append(self) or "leaf"})()
    cycle = {"leaf": leaf}
    cycle["children"] = [{"parent": cycle}]
    output, _ = get_tool_result(lambda: cycle)
    assert "cyclic" in output and len(visits) == 1


UNREADABLE_VALUES = {
    "__str__ raises": type("Unprintable", (), {"__str__": make_raiser(OSError(SECRET))})(),
    "__str__ recurses": type("Recursive", (), {"__str__": lambda self: f"{self}"})(),
    "values() raises": type("Broken", (dict,), {"values": make_raiser(OSError(SECRET))})(),
    "__iter__ raises": type("Closed", (list,), {"__iter__": make_raiser(OSError(SECRET))})(),
    "too many digits": 9**9999,
}


@pytest.mark.parametrize("case", UNREADABLE_VALUES)
def test_unreadable_value_does_not_affect_siblings(assert_omitted, case):
    assert_omitted(UNREADABLE_VALUES[case])


def test_detached_orm_entity_does_not_affect_siblings(assert_omitted):
    sa, orm = pytest.importorskip("sqlalchemy"), pytest.importorskip("sqlalchemy.orm")

    class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    with orm.Session(sa.create_engine("sqlite://")) as session:
        Base.metadata.create_all(session.connection())
        session.add(order := Order(77))
        session.commit()
    assert_omitted(order)


def test_omission_warning_is_logged_once_despite_quiet_flag(api, program):
    program.extend_tools("FUNCTIONS['get_refund_policy'] = lambda: [b'a', b'b', range(2)]")
    api.script += [make_tool_response(make_tool_use("get_refund_policy")), echo_tool_result]
    process = program.run_script("-q", "hi", PYTHONWARNINGS="error::UserWarning")
    (warning,) = process.stderr.splitlines()
    assert warning.startswith("get_refund_policy returned") and "bytes, range." in warning
    assert all(
        suggestion in warning
        for suggestion in ("dict", ".model_dump(include=...)", ".to_csv()", ".tolist()")
    )
    assert process.returncode == 0 and len(json.loads(process.stdout)) == 3
