"""Keeps SQLite from choosing an index that hardly narrows a query.

It cannot know that one cluster has nearly all the rows, and would sort them all for one page.
ANALYZE is no remedy: its averages are as misleading, and they would make plans differ by site.
"""

from typing import Any

from sqlalchemy import ColumnElement
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class Unindexed(FunctionElement[Any]):
    """The column's value, by which SQLite will not search. PostgreSQL has figures to go by."""

    inherit_cache = True

    def __init__(self, column: ColumnElement[Any]) -> None:
        super().__init__(column)
        self.type = column.type


@compiles(Unindexed)
def _spelt(element: Unindexed, compiler: SQLCompiler, **options: Any) -> str:
    return "+" * (compiler.dialect.name == "sqlite") + compiler.process(element.clauses, **options)
