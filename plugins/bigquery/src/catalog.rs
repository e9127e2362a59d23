//! Reads the catalog. Only a search of all columns needs a query; the other calls are free.

use std::collections::{BTreeSet, HashMap};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use sqldock_plugin_api::{
    Column, Detail, Error, ErrorKind, Info, Mode, Name, Outcome, Relative, Result, Row, Rows, RunOptions,
    Schema, Selection, Sink, Table, TableKind, TableQuery,
};

use crate::{
    api::{Api, items, text},
    dialect::dialect,
    jobs::page_size,
    schema, values,
};

const REQUESTS_AT_ONCE: usize = 8;

/// A name that does not exist is no error here, and neither is one that cannot be a name.
fn unless_absent<T: Default>(found: Result<T>) -> Result<T> {
    found.or_else(|error| {
        if matches!(error.code.as_deref(), Some("notFound" | "invalid")) {
            Ok(T::default())
        } else {
            Err(error)
        }
    })
}

async fn datasets(api: &Api) -> Result<Vec<Value>> {
    api.list(&[&api.settings.project, "datasets"], "datasets").await
}

pub async fn schemas(api: &Api) -> Result<Vec<Schema>> {
    let schema = |dataset: Value| Schema {
        name: text(&dataset["datasetReference"]["datasetId"]).to_owned(),
        comment: dataset["location"].as_str().map(|location| format!("in {location}")),
        ..Schema::default()
    };
    Ok(datasets(api).await?.into_iter().map(schema).collect())
}

pub async fn tables(api: &Api, query: &TableQuery) -> Result<Vec<Table>> {
    if let Some(name) = &query.named {
        return Ok(named(api, name).await?.into_iter().collect());
    }
    let all = if query.schema.is_some() { Vec::new() } else { datasets(api).await? };
    let names = query
        .schema
        .as_deref()
        .into_iter()
        .chain(all.iter().map(|dataset| text(&dataset["datasetReference"]["datasetId"])));
    let lists = stream::iter(names).map(|schema| in_dataset(api, schema)).buffered(REQUESTS_AT_ONCE);
    let mut tables = lists.try_concat().await?;
    if query.detail >= Detail::Columns {
        let regions = all.iter().map(|dataset| text(&dataset["location"])).collect();
        add_columns(api, &mut tables, &regions).await?;
    }
    Ok(tables)
}

async fn in_dataset(api: &Api, schema: &str) -> Result<Vec<Table>> {
    let Some((project, dataset)) = api.settings.dataset(schema) else { return Ok(Vec::new()) };
    let listed = unless_absent(api.list(&[project, "datasets", dataset, "tables"], "tables").await)?;
    Ok(listed
        .iter()
        .map(|found| Table { facts: Vec::new(), ..schema::table(&api.settings, found) })
        .collect())
}

/// The API's description of a table that must be there.
pub async fn existing(api: &Api, name: &Name) -> Result<Value> {
    let unqualified = || Error::new(ErrorKind::Statement, "the table's name has no dataset");
    let (project, dataset) = api.settings.dataset(&name.schema).ok_or_else(unqualified)?;
    api.get(&[project, "datasets", dataset, "tables", &name.name], &[]).await
}

async fn named(api: &Api, name: &Name) -> Result<Option<Table>> {
    let last_part = name.schema.rsplit('.').next().unwrap_or_default();
    if last_part.eq_ignore_ascii_case("INFORMATION_SCHEMA")
        || (name.name.starts_with("__") && name.name.ends_with("__"))
    {
        return Ok(Some(Table { name: name.clone(), kind: TableKind::System, ..Table::default() }));
    }
    // A decorator would read a table under another name than its own, and dots would leave the URL's path.
    if name.name.contains(['$', '@', '.'])
        || api
            .settings
            .dataset(&name.schema)
            .is_none_or(|(project, dataset)| dataset.is_empty() || project.trim_matches('.').is_empty())
    {
        return Ok(None);
    }
    let Some(prefix) = name.name.strip_suffix('*') else {
        let found = unless_absent(existing(api, name).await)?;
        return Ok((!found.is_null()).then(|| schema::table(&api.settings, &found)));
    };
    // A wildcard shows the rows of each table that it fits, in the columns of the newest.
    let Some((project, dataset)) = api.settings.dataset(&name.schema) else { return Ok(None) };
    let mut fitting = unless_absent(api.list(&[project, "datasets", dataset, "tables"], "tables").await)?;
    let name_of = |found: &Value| schema::name(&api.settings, &found["tableReference"], "tableId");
    fitting.retain(|found| name_of(found).name.starts_with(prefix));
    let Some(newest) =
        fitting.iter().max_by_key(|found| crate::api::count(&found["creationTime"])).map(name_of)
    else {
        return Ok(None);
    };
    let columns = schema::columns(&existing(api, &newest).await?["schema"]["fields"]);
    let members: Vec<_> = fitting.iter().map(|found| schema::table(&api.settings, found)).collect();
    Ok(Some(Table {
        name: Name::new(newest.schema, &name.name),
        ancestors: members.iter().flat_map(|table| table.ancestors.clone()).collect(),
        descendants: members
            .into_iter()
            .map(|table| Relative { name: table.name, ..Relative::default() })
            .collect(),
        columns,
        ..Table::default()
    }))
}

/// Asks each region once or, if the account may not, each dataset.
async fn add_columns(api: &Api, tables: &mut [Table], regions: &BTreeSet<&str>) -> Result<()> {
    let (settings, mut rows) = (&api.settings, Vec::new());
    let mut by_region = !regions.is_empty();
    for region in regions {
        match field_paths(api, &settings.project, &format!("region-{}", region.to_lowercase()), Some(region))
            .await
        {
            Err(error) if error.code.as_deref() == Some("accessDenied") => by_region = false,
            found => rows.extend(found?),
        }
    }
    if !by_region {
        rows.clear();
        for schema in tables.iter().map(|table| &table.name.schema).collect::<BTreeSet<_>>() {
            let (project, dataset) = settings.dataset(schema).unwrap_or_default();
            rows.extend(field_paths(api, project, dataset, None).await?);
        }
    }
    // A field's column comes before it.
    rows.sort_by_key(|row| row.str(3).contains('.'));
    let mut by_name: HashMap<_, _> =
        tables.iter_mut().map(|table| (table.name.clone(), &mut table.columns)).collect();
    for row in rows {
        let Some(columns) = by_name.get_mut(&Name::new(settings.schema(row.str(0), row.str(1)), row.str(2)))
        else {
            continue;
        };
        // A struct's own type would repeat each of its fields.
        let type_name = row.str(4).split_once("STRUCT<").map_or(row.text(4), |(front, _)| {
            format!("{front}STRUCT{}", if front.is_empty() { "" } else { ">" })
        });
        let column = Column {
            name: row.text(3),
            family: schema::family(&type_name),
            type_name,
            comment: row.optional(5),
            ..Column::default()
        };
        match row
            .str(3)
            .split_once('.')
            .and_then(|(top, _)| columns.iter_mut().find(|column| column.name == top))
        {
            Some(top) => top.fields.push(column),
            None => columns.push(column),
        }
    }
    Ok(())
}

async fn field_paths(api: &Api, project: &str, place: &str, location: Option<&str>) -> Result<Vec<Row>> {
    let place = dialect().quote_table(&Name::new(project, place));
    let sql = format!(
        "SELECT table_catalog, table_schema, table_name, field_path, data_type, description FROM {place}.INFORMATION_SCHEMA.COLUMN_FIELD_PATHS"
    );
    let (checked, mut rows) = (api.check(api.query(&sql), location).await?, Rows::default());
    checked.permit(Mode::Read)?;
    api.run(&checked, None, RunOptions::default(), &mut rows).await?;
    Ok(rows.rows)
}

pub async fn sample(api: &Api, of: &Selection, limit: u64, sink: &mut dyn Sink) -> Result<Outcome> {
    let table = existing(api, &of.table).await?;
    // Values come back unnamed. Asked for in the table's order, they can come in no other.
    let wanted = items(&table["schema"]["fields"])
        .iter()
        .filter(|field| of.columns.iter().any(|column| field["name"] == *column));
    let fields: Value = wanted.cloned().collect();
    let names: Vec<_> = items(&fields).iter().map(|field| text(&field["name"])).collect();
    if names.is_empty() {
        return Err(Error::new(ErrorKind::Statement, "the table has no column to show"));
    }
    let (project, dataset) = api.settings.dataset(&of.table.schema).unwrap_or_default();
    let path = [project, "datasets", dataset, "tables", &of.table.name, "data"];
    let about = [("selectedFields", names.join(",")), values::format_option(&fields)];
    let page = api.get(&path, &[&about[..], &[page_size(Some(limit), limit)]].concat()).await?;
    api.deliver(&path, &about, page, items(&fields), Some(limit), sink).await?;
    Ok(Outcome { column_types: items(&fields).iter().map(schema::type_name).collect(), ..Outcome::default() })
}

pub async fn info(api: &Api) -> Result<Info> {
    let settings = &api.settings;
    api.check(api.query("SELECT 1"), settings.location.as_deref()).await?;
    let facts = [
        ("project_id", Some(settings.project.clone())),
        ("location", settings.location.clone()),
        ("default_dataset", settings.default_dataset.clone()),
        ("principal", settings.credentials.key_field("client_email")),
        ("max_bytes_billed", Some(settings.max_bytes_billed.to_string())),
        ("reachable", Some("true".into())),
    ];
    let facts = facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    Ok(Info {
        facts,
        privileges: vec!["bigquery.jobs.create; the account's IAM roles decide the rest".into()],
        ..Info::default()
    })
}
