//! Reads the text of `SHOW CREATE TABLE`. It is several times faster than the five catalog views that hold
//! the same.

use sqldock_plugin_api::{Column, Constraint, ConstraintKind, Family, Index, Name, Pieces, Table};

/// The words that end a column's type, or its default.
const ATTRIBUTES: [&str; 12] = [
    "CHARACTER",
    "COLLATE",
    "GENERATED",
    "NOT",
    "NULL",
    "DEFAULT",
    "ON",
    "AUTO_INCREMENT",
    "INVISIBLE",
    "COMMENT",
    "CHECK",
    "WITHOUT",
];

pub fn family(type_name: &str) -> Family {
    match type_name.split(['(', ' ']).next().unwrap_or_default() {
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => Family::Text,
        "tinyint" if type_name == "tinyint(1)" => Family::Boolean,
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Family::Integer,
        "decimal" | "float" | "double" => Family::Fraction,
        "date" => Family::Date,
        "datetime" | "timestamp" => Family::Timestamp,
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Family::Bytes,
        "bit" => Family::Bits,
        _ => Family::Other,
    }
}

fn pieces(text: &str) -> Vec<&str> {
    Pieces::new(text, true).collect()
}

fn inside(piece: &str) -> &str {
    piece.get(1..piece.len().saturating_sub(1)).unwrap_or_default()
}

/// The names in backticks among a text's pieces.
pub fn names(text: &str) -> Vec<String> {
    pieces(text)
        .into_iter()
        .filter(|piece| piece.starts_with('`'))
        .map(|piece| inside(piece).replace("``", "`"))
        .collect()
}

/// The part of `text` that a run of its pieces covers.
fn span<'t>(text: &'t str, run: &[&str]) -> &'t str {
    let offset = |piece: &str| piece.as_ptr().addr() - text.as_ptr().addr();
    run.first().zip(run.last()).map_or("", |(first, last)| &text[offset(first)..offset(last) + last.len()])
}

/// Fills in a table's columns, constraints and indexes.
pub fn read(create: &str, table: &mut Table) {
    let create = create.replace("/*!80023 INVISIBLE */", "INVISIBLE");
    let body = pieces(&create).into_iter().find(|piece| piece.starts_with('(')).map_or("", inside);
    for item in pieces(body).split(|piece| *piece == ",") {
        let name = item.iter().take(3).find_map(|piece| names(piece).pop());
        let from_group = &item[item.iter().position(|piece| piece.starts_with('(')).unwrap_or(0)..];
        let columns = from_group.first().map(|group| names(inside(group))).unwrap_or_default();
        match item {
            [first, rest @ ..] if first.starts_with('`') => {
                table.columns.push(column(body, name.unwrap_or_default(), rest))
            }
            ["CONSTRAINT", _, "FOREIGN", "KEY", _, "REFERENCES", rest @ ..] => {
                let key = Constraint {
                    name: name.unwrap_or_default(),
                    kind: ConstraintKind::ForeignKey,
                    columns,
                    ..Constraint::default()
                };
                table.constraints.push(foreign_key(body, key, rest, &table.name.schema));
            }
            ["CONSTRAINT", _, rest @ ..] => {
                let definition = Some(span(body, rest).to_owned());
                table.constraints.push(Constraint {
                    name: name.unwrap_or_default(),
                    definition,
                    ..Constraint::default()
                });
            }
            [kind @ ("PRIMARY" | "UNIQUE" | "KEY" | "FULLTEXT" | "SPATIAL" | "VECTOR"), ..] => {
                let (primary, unique) = (*kind == "PRIMARY", matches!(*kind, "PRIMARY" | "UNIQUE"));
                if primary {
                    table
                        .columns
                        .iter_mut()
                        .for_each(|column| column.primary_key = columns.contains(&column.name));
                    table.constraints.push(Constraint {
                        kind: ConstraintKind::PrimaryKey,
                        columns,
                        ..Constraint::default()
                    });
                }
                let method = if unique || *kind == "KEY" { String::new() } else { format!("{kind} ") };
                let name = name.unwrap_or_else(|| "PRIMARY".to_owned());
                table.indexes.push(Index {
                    name,
                    unique,
                    primary,
                    definition: method + span(body, from_group),
                });
            }
            _ => {}
        }
    }
}

fn column(body: &str, name: String, rest: &[&str]) -> Column {
    // The first piece is always part of the value, as in `DEFAULT NULL`.
    let value = |run: &[&str]| {
        span(
            body,
            &run[..run
                .iter()
                .skip(1)
                .position(|piece| ATTRIBUTES.contains(piece))
                .map_or(run.len(), |end| end + 1)],
        )
    };
    let after = |word: &str| rest.iter().position(|piece| *piece == word).map(|at| &rest[at + 1..]);
    let first_after = |word: &str| after(word).and_then(<[_]>::first).map(|piece| inside(piece));
    let unescape = |text: &str| {
        text.split("\\\\")
            .map(|part| part.replace("''", "'").replace("\\n", "\n").replace("\\r", "\r"))
            .collect::<Vec<_>>()
            .join("\\")
    };
    Column {
        name,
        type_name: value(rest).to_owned(),
        family: family(value(rest)),
        not_null: rest.windows(2).any(|pair| pair == ["NOT", "NULL"]),
        identity: rest.contains(&"AUTO_INCREMENT"),
        invisible: rest.contains(&"INVISIBLE"),
        default: after("DEFAULT").map(value).filter(|default| *default != "NULL").map(str::to_owned),
        generated: first_after("AS").map(str::to_owned),
        comment: first_after("COMMENT").map(unescape),
        ..Column::default()
    }
}

/// Completes a key from what follows `REFERENCES`.
fn foreign_key(body: &str, key: Constraint, rest: &[&str], own_schema: &str) -> Constraint {
    let (target, rest) = rest.split_at(rest.iter().position(|piece| piece.starts_with('(')).unwrap_or(0));
    let mut target = names(span(body, target));
    let table = target.pop().unwrap_or_default();
    let action = |event| {
        span(body, rest).split(" ON ").skip(1).find_map(|part| Constraint::action(part.strip_prefix(event)?))
    };
    Constraint {
        other: Some(Name::new(target.pop().unwrap_or_else(|| own_schema.to_owned()), table)),
        referenced_columns: rest.first().map(|group| names(inside(group))).unwrap_or_default(),
        on_delete: action("DELETE "),
        on_update: action("UPDATE "),
        ..key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_looks_like_syntax_stays_text() {
        let create = r"CREATE TABLE `t(` (
          `a,``b` enum('NOT NULL',')') CHARACTER SET ascii DEFAULT ')' COMMENT 'it''s \\ DEFAULT',
          `n` int unsigned GENERATED ALWAYS AS ((`x` + 1)) STORED NOT NULL /*!80023 INVISIBLE */,
          PRIMARY KEY (`n`,`a,``b`(3)),
          CONSTRAINT `k` FOREIGN KEY (`n`) REFERENCES `s`.`u` (`id`) ON DELETE SET NULL ON UPDATE RESTRICT
        ) ENGINE=InnoDB";
        let mut table = Table::default();
        read(create, &mut table);
        let [first, second] = &table.columns[..] else { panic!("{table:?}") };
        assert_eq!(
            (&*first.name, &*first.type_name, first.not_null),
            ("a,`b", "enum('NOT NULL',')')", false)
        );
        assert_eq!(
            (first.default.as_deref(), first.comment.as_deref()),
            (Some("')'"), Some(r"it's \ DEFAULT"))
        );
        assert_eq!(
            (&*second.type_name, second.generated.as_deref(), second.invisible),
            ("int unsigned", Some("(`x` + 1)"), true)
        );
        assert_eq!(table.constraints[0].columns, ["n", "a,`b"]);
        let key = &table.constraints[1];
        assert_eq!(
            (&key.other, key.on_delete.as_deref(), &key.on_update),
            (&Some(Name::new("s", "u")), Some("SET NULL"), &None)
        );
    }
}
