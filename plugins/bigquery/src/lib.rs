//! The BigQuery driver for sqldock, over the REST API.

mod api;
mod catalog;
mod connection;
mod credentials;
mod dialect;
mod jobs;
mod load;
mod params;
mod schema;
mod settings;
mod values;

use sqldock_plugin_api::{Capability, Connection, Driver, Manifest, Result, Target, export_driver, words};

export_driver!(BigQuery);

#[derive(Default)]
struct BigQuery;

impl Driver for BigQuery {
    fn manifest(&self) -> Manifest {
        Manifest {
name: "bigquery".into(),
version: env!("CARGO_PKG_VERSION").into(),
schemes: words("bigquery bq"),
options: words("project_id location default_dataset max_bytes_billed credentials credentials_json credentials_file access_token endpoint"),
default_url: Some("bigquery://{project_id}".into()),
capabilities: vec![Capability::DataRules, Capability::Write, Capability::BulkLoad, Capability::Estimates, Capability::Sample, Capability::NamedParams],
dialect: dialect::dialect(),
enforcement: "each statement is dry-run first, and its type must fit the access level".into(),
manual: "You pay for the bytes read, and LIMIT saves none: name your columns, filter on the partition, and ask \
            sql_explain first. table_sample is free. A schema is a dataset. Placeholders are ?, or @name with `params` as \
            an object. A value may be {\"type\": \"DATE\", \"value\": \"2031-01-01\"}.".into(),
..Manifest::default()
}
    }

    fn connect(&self, target: &Target) -> Result<Box<dyn Connection>> {
        Ok(Box::new(connection::Session::open(target)?))
    }
}
