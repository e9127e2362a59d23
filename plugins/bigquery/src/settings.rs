//! A connection's settings, from `bigquery://project/dataset?key=value` and its options.

use reqwest::Url;
use sqldock_plugin_api::{Address, Error, ErrorKind, Result, Target};

use crate::credentials::Source;

const GOOGLE: &str = "https://bigquery.googleapis.com";
const DEFAULT_MAX_BYTES: u64 = 10_000_000_000;

pub struct Settings {
    pub project: String,
    pub location: Option<String>,
    pub default_dataset: Option<String>,
    pub max_bytes_billed: u64,
    pub endpoint: Url,
    pub credentials: Source,
}

pub fn bad(message: impl ToString) -> Error {
    Error::new(ErrorKind::Settings, message)
}

impl Settings {
    pub fn of(target: &Target) -> Result<Self> {
        let mut address = Address::of(target)?;
        let credentials = Source::take(&mut address)?;
        let project = (address.take(&["projectid"]).or(address.hosts.pop().map(|(project, _)| project)))
            .or_else(|| credentials.key_field("project_id"))
            .ok_or_else(|| bad("no project is named; set `project_id`"))?;
        let max_bytes_billed = address.take(&["maxbytesbilled"]).map_or(Some(DEFAULT_MAX_BYTES), |bytes| {
            // BigQuery takes 0 for no limit, which nobody who writes it here means.
            bytes.replace('_', "").parse().ok().filter(|bytes| (1..=i64::MAX as u64).contains(bytes))
        });
        let endpoint = Url::parse(&address.take(&["endpoint"]).unwrap_or_else(|| GOOGLE.into())).ok();
        let endpoint = endpoint.filter(|url| match url.scheme() {
            "http" => is_loopback(url) || matches!(credentials, Source::None),
            scheme => scheme == "https",
        });
        let settings = Self {
            project,
            location: address.take(&["location"]),
            default_dataset: address.take(&["defaultdataset"]).or(address.database.take()),
            max_bytes_billed: max_bytes_billed
                .ok_or_else(|| bad("`max_bytes_billed` must be a whole number of bytes, from 1 up"))?,
            endpoint: endpoint
                .ok_or_else(|| bad("`endpoint` must be an https URL, or an http one on loopback"))?,
            credentials,
        };
        address.finish().map(|()| settings)
    }

    /// The project and the dataset that a schema's name stands for. Only another project's has that in front.
    pub fn dataset<'s>(&'s self, schema: &'s str) -> Option<(&'s str, &'s str)> {
        let schema = if schema.is_empty() { self.default_dataset.as_deref()? } else { schema };
        Some(schema.rsplit_once('.').unwrap_or((&self.project, schema)))
    }

    pub fn schema(&self, project: &str, dataset: &str) -> String {
        if project == self.project { dataset.to_owned() } else { format!("{project}.{dataset}") }
    }
}

pub fn is_loopback(url: &Url) -> bool {
    matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}
