"""Measure how often `tables_list` finds the tables that a question needs.

Builds the database `defog`, with a schema for each of the data set's 11 databases, and
searches it with each question as it was typed. A question passes when every table of its first
reference query is among the first ten hits. The ranking was tuned on questions_gen, so the other
two files are the fair measure.
"""

import argparse
import csv
import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

DATABASE = "defog"
QUESTION_FILES = ("questions_gen", "instruct_basic", "instruct_advanced")
HITS = 10

CREATE_TABLE = re.compile(r"^CREATE TABLE (?:\w+\.)?(\w+) (\(.*?^\));", re.MULTILINE | re.DOTALL)
# The data set describes a column only in an SQL comment at the end of its line.
DESCRIBED_COLUMN = re.compile(r"^ +(\w+) .*?-- *(.*\S)", re.MULTILINE)
FOREIGN_KEY = re.compile(r" REFERENCES [\w.]+ ?\(\w+\)")
SOURCES = re.compile(r"\b(?:from|join)\s+((?:[\w.]+(?:\s+as)?(?:\s+\w+)?\s*,\s*)*[\w.]+)")

TableName = tuple[str, str]


def catalog_sql(dumps: list[Path]) -> Iterator[str]:
    for dump in dumps:
        yield f"CREATE SCHEMA {dump.stem}"
        for name, columns in CREATE_TABLE.findall(dump.read_text(encoding="utf-8")):
            table = f"{dump.stem}.{name}"
            yield f"CREATE TABLE {table} {FOREIGN_KEY.sub('', columns)}"
            for column, description in DESCRIBED_COLUMN.findall(columns):
                yield f"COMMENT ON COLUMN {table}.{column} IS $text${description}$text$"


def reference_tables(defog: Path, schema: str, queries: str) -> set[TableName]:
    """The tables that the first of the `;`-separated queries reads."""
    dump = (defog / f"{schema}.sql").read_text(encoding="utf-8")
    tables = {name.lower() for name, _ in CREATE_TABLE.findall(dump)}
    sources = ",".join(SOURCES.findall(queries.split(";")[0].lower()))
    named = set(re.findall(r"(?:^|,)\s*(?:\w+\.)?(\w+)", sources))
    if not named & tables:
        raise SystemExit(f"found no table of {schema} in: {queries}")
    return {(schema, name) for name in named & tables}


def run_sql(psql: str, url: str, statements: list[str]) -> None:
    command = [psql, "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(command, input=";\n".join(statements), encoding="utf-8", check=True)


def first_hits(sqldock: str, url: str, question: str) -> set[TableName]:
    arguments = json.dumps({"pattern": question, "limit": HITS})
    command = [sqldock, "call", "tables_list", arguments, url]
    quiet = {"DB_AUDIT_LOG": "off"}
    lines = subprocess.check_output(command, env=quiet, encoding="utf-8", timeout=60).splitlines()
    rows = [line.split("\t") for line in lines[1:] if "\t" in line]
    return {(row[0], row[1]) for row in rows[:HITS]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("defog", type=Path, help="the folder with the data set's files")
    parser.add_argument("admin_url", help="a Postgres URL whose account may create databases")
    parser.add_argument("psql", help="the psql program")
    parser.add_argument("sqldock", help="the sqldock program")
    args = parser.parse_args()

    dumps = sorted(args.defog.glob("*.sql"))
    if not dumps:
        parser.error(f"no .sql files in {args.defog}")
    admin = urlsplit(args.admin_url)
    url = f"{admin.scheme}://{admin.netloc}/{DATABASE}?{admin.query}".removesuffix("?")
    run_sql(args.psql, args.admin_url, [f"CREATE DATABASE {DATABASE}"])
    run_sql(args.psql, url, list(catalog_sql(dumps)))

    for name in QUESTION_FILES:
        with (args.defog / f"{name}_postgres.csv").open(encoding="utf-8", newline="") as file:
            questions = list(csv.DictReader(file))
        passed = sum(
            reference_tables(args.defog, row["db_name"], row["query"])
            <= first_hits(args.sqldock, url, row["question"])
            for row in questions
        )
        result = {"engine": "postgres", "workload": "search", "file": name, "passed": passed}
        share = {"questions": len(questions), "percent": 100 * passed / len(questions)}
        print(json.dumps(result | share), flush=True)


if __name__ == "__main__":
    main()
