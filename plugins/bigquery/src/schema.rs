//! The API's descriptions of tables and fields, in the catalog's terms.

use serde_json::Value;
use sqldock_plugin_api::{Column, Constraint, ConstraintKind, Family, Name, Relative, Table, TableKind};

use crate::{
    api::{count, items, text},
    settings::Settings,
};

/// The name in a reference, whose last part is under the key `id`.
pub fn name(settings: &Settings, reference: &Value, id: &str) -> Name {
    Name::new(
        settings.schema(text(&reference["projectId"]), text(&reference["datasetId"])),
        text(&reference[id]),
    )
}

/// A field's type as SQL spells it, without its mode or its parts.
pub fn base_type(field: &Value) -> &str {
    match text(&field["type"]) {
        "INTEGER" => "INT64",
        "FLOAT" => "FLOAT64",
        "BOOLEAN" => "BOOL",
        "RECORD" => "STRUCT",
        other => other,
    }
}

pub fn type_name(field: &Value) -> String {
    let sizes: Vec<_> = ["maxLength", "precision", "scale"]
        .iter()
        .filter_map(|key| Some(count(&field[key])?.to_string()))
        .collect();
    let name = match base_type(field) {
        "RANGE" => format!("RANGE<{}>", text(&field["rangeElementType"]["type"])),
        base if !sizes.is_empty() => format!("{base}({})", sizes.join(", ")),
        base => base.to_owned(),
    };
    if field["mode"] == "REPEATED" { format!("ARRAY<{name}>") } else { name }
}

pub fn family(type_name: &str) -> Family {
    match type_name.split('(').next().unwrap_or_default() {
        "STRING" => Family::Text,
        "INT64" => Family::Integer,
        "FLOAT64" | "NUMERIC" | "BIGNUMERIC" => Family::Fraction,
        "BOOL" => Family::Boolean,
        "DATE" => Family::Date,
        "DATETIME" | "TIMESTAMP" => Family::Timestamp,
        "BYTES" => Family::Bytes,
        _ => Family::Other,
    }
}

pub fn columns(fields: &Value) -> Vec<Column> {
    let column = |field: &Value| {
        let (name, type_name) = (text(&field["name"]), type_name(field));
        let inner = columns(&field["fields"]);
        let within = |inner: &Column| Column {
            name: format!("{name}.{}", inner.name),
            fields: Vec::new(),
            ..inner.clone()
        };
        Column {
            fields: inner.iter().flat_map(Column::with_fields).map(within).collect(),
            name: name.to_owned(),
            family: family(&type_name),
            type_name,
            not_null: field["mode"] == "REQUIRED",
            default: field["defaultValueExpression"].as_str().map(str::to_owned),
            generated: field["generatedColumn"]["generatedExpressionInfo"]["generationExpression"]
                .as_str()
                .map(str::to_owned),
            comment: field["description"].as_str().map(str::to_owned),
            ..Column::default()
        }
    };
    items(fields).iter().map(column).collect()
}

pub fn table(settings: &Settings, found: &Value) -> Table {
    let kind = match text(&found["type"]) {
        "TABLE" | "SNAPSHOT" => TableKind::Table,
        "VIEW" => TableKind::View,
        "MATERIALIZED_VIEW" => TableKind::MaterializedView,
        _ => TableKind::Foreign,
    };
    // A copy holds the rows of its original, so the same rules hold.
    let originals = ["snapshotDefinition", "cloneDefinition"]
        .iter()
        .filter_map(|key| found[key].get("baseTableReference"));
    let view = Some(&found["view"])
        .filter(|view| view["useLegacySql"] == false)
        .unwrap_or(&found["materializedView"]);
    let (constraints, mut columns) =
        (constraints(settings, &found["tableConstraints"]), columns(&found["schema"]["fields"]));
    for column in &mut columns {
        column.primary_key = constraints
            .iter()
            .any(|key| key.kind == ConstraintKind::PrimaryKey && key.columns.contains(&column.name));
    }
    Table {
        name: name(settings, &found["tableReference"], "tableId"),
        kind,
        comment: found["description"].as_str().map(str::to_owned),
        estimated_rows: count(&found["numRows"]).filter(|_| kind != TableKind::View),
        total_bytes: count(&found["numBytes"]).filter(|_| kind != TableKind::View),
        ancestors: originals
            .map(|original| Relative { name: name(settings, original, "tableId"), ..Relative::default() })
            .collect(),
        definition: view["query"].as_str().map(str::to_owned),
        facts: facts(found),
        columns,
        constraints,
        ..Table::default()
    }
}

fn texts<'v>(values: impl IntoIterator<Item = &'v Value>) -> Vec<String> {
    values.into_iter().map(|value| text(value).to_owned()).collect()
}

fn constraints(settings: &Settings, found: &Value) -> Vec<Constraint> {
    let primary = found.get("primaryKey").map(|key| Constraint {
        kind: ConstraintKind::PrimaryKey,
        columns: texts(items(&key["columns"])),
        ..Constraint::default()
    });
    let foreign = items(&found["foreignKeys"]).iter().map(|key| {
        let side = |side: &str| texts(items(&key["columnReferences"]).iter().map(|pair| &pair[side]));
        Constraint {
            name: text(&key["name"]).to_owned(),
            kind: ConstraintKind::ForeignKey,
            columns: side("referencingColumn"),
            other: Some(name(settings, &key["referencedTable"], "tableId")),
            referenced_columns: side("referencedColumn"),
            ..Constraint::default()
        }
    });
    primary.into_iter().chain(foreign).collect()
}

fn facts(found: &Value) -> Vec<(String, String)> {
    let by_time = found
        .get("timePartitioning")
        .map(|by| format!("{} of `{}`", text(&by["type"]), by["field"].as_str().unwrap_or("_PARTITIONTIME")));
    let by_range = found.get("rangePartitioning").map(|by| {
        let [start, end, interval] = ["start", "end", "interval"].map(|key| text(&by["range"][key]));
        format!("`{}` from {start} to {end} by {interval}", text(&by["field"]))
    });
    let filtered = found["requirePartitionFilter"] == true
        || found["timePartitioning"]["requirePartitionFilter"] == true;
    let facts = [
        ("partitioning", by_time.or(by_range)),
        ("require_partition_filter", filtered.then(|| "true".to_owned())),
        (
            "clustering",
            found.get("clustering").map(|by| format!("`{}`", texts(items(&by["fields"])).join("`, `"))),
        ),
        ("location", found["location"].as_str().map(str::to_owned)),
        (
            "size",
            count(&found["numBytes"]).filter(|bytes| *bytes > 0).map(sqldock_plugin_api::bytes_in_words),
        ),
        ("labels", found.get("labels").map(Value::to_string)),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}
