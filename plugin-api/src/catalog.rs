//! What a driver reports of a database's structure.

use serde::{Deserialize, Serialize};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A table's name, with no quoting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    /// Empty in a question when the statement gave none. Never empty in an answer.
    pub schema: String,
    /// The name within the schema.
    pub name: String,
}

impl Name {
    /// A name from its two parts.
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.schema.as_str() {
            "" => f.write_str(&self.name),
            schema => write!(f, "{schema}.{}", self.name),
        }
    }
}

/// A question to the catalog. The host filters a listing again, so a driver may give too much.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TableQuery {
    /// Only the one relation that the engine would read under this name, or none.
    pub named: Option<Name>,
    /// Otherwise those of this schema, which if empty is the session's own. Without it,
    /// those of every schema but the engine's own.
    pub schema: Option<String>,
    /// Only tables whose name is `LIKE` this lower-case pattern, in any case. `\` escapes.
    pub table_like: Option<String>,
    /// Likewise, only these columns, and only the tables that have one.
    pub column_like: Option<String>,
    /// Whether a listing needs `total_bytes`, which some engines are slow to give.
    pub sizes: bool,
    /// How much to tell of each.
    pub detail: Detail,
}

impl TableQuery {
    /// Answers this from all of a catalog's tables, for an engine in whose names case does not count.
    pub fn pick(&self, tables: impl IntoIterator<Item = Table>) -> Vec<Table> {
        let fits = |asked: &str, own: &str| asked.is_empty() || asked.eq_ignore_ascii_case(own);
        let wanted = |Table { name, .. }: &Table| match &self.named {
            Some(asked) => fits(&asked.schema, &name.schema) && asked.name.eq_ignore_ascii_case(&name.name),
            None => fits(self.schema.as_deref().unwrap_or_default(), &name.schema),
        };
        tables.into_iter().filter(wanted).collect()
    }
}

/// How much a [`TableQuery`] asks for. Each level includes the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Detail {
    /// Name, kind, relatives, comment and size.
    #[default]
    Summary,
    /// Columns and, for a named table, its definition.
    Columns,
    /// Constraints, indexes, triggers and the keys that refer to it. Only for a named table.
    Full,
}

/// What a relation is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TableKind {
    /// It holds its own rows.
    #[default]
    Table,
    /// Its rows are in its partitions.
    Partitioned,
    /// A query, which is its definition.
    View,
    /// A stored result of its definition.
    MaterializedView,
    /// A module makes its rows, from the arguments in its definition.
    Virtual,
    /// A counter.
    Sequence,
    /// The engine's own: a catalog, or the storage behind another relation.
    System,
    /// Its rows come from a place that the catalog cannot show.
    #[serde(other)]
    Foreign,
}

/// A table, view or other relation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    /// As the catalog spells it.
    pub name: Name,
    /// What it is.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: TableKind,
    /// Its comment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// The engine's estimate, never a count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_rows: Option<u64>,
    /// Its size on disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_bytes: Option<u64>,
    /// The relations that also show its rows, at any distance.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ancestors: Vec<Relative>,
    /// The relations whose rows it also shows, at any distance.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub descendants: Vec<Relative>,
    /// The columns whose values decide which of its partitions or children holds a row. With partitions that
    /// have no names as tables, those of every level. Since 1.1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partition_columns: Vec<String>,
    /// For a named table, the conditions that the engine may add to a statement that reads it, as SQL. Since 1.1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub row_policies: Vec<String>,
    /// Whether a rollback leaves its changes in place.
    #[serde(skip_serializing_if = "is_default")]
    pub no_rollback: bool,
    /// A view's query, or the statement that made a virtual table. None if it cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
    /// In the order of `SELECT *`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<Column>,
    /// Keys and checks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<Constraint>,
    /// Indexes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<Index>,
    /// Triggers, and anything else that a write to it runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub triggers: Vec<Trigger>,
    /// Foreign keys that point at it. In each, `other` is the table that has the key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub referenced_by: Vec<Constraint>,
    /// Anything else worth knowing, by name, such as how it is partitioned. Columns are named as in SQL.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<(String, String)>,
}

/// A relation that shares rows with another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Relative {
    /// Its name.
    pub name: Name,
    /// Whether the lower of the two is a partition, and not a table in its own right.
    pub partition: bool,
    /// What it is, for a descendant. Since 1.1.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: TableKind,
    /// Its own [`Table::partition_columns`]. Since 1.1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partition_columns: Vec<String>,
    /// A descendant's generated columns, each with its SQL, which need not be its parent's. Since 1.1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub generated: Vec<(String, String)>,
    /// In full detail, whether a descendant has triggers or inbound keys that its parent lacks. One of several
    /// siblings that are alike in this may stand for all. Since 1.1.
    #[serde(skip_serializing_if = "is_default")]
    pub reacts: bool,
}

/// A column.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Column {
    /// As the catalog spells it.
    pub name: String,
    /// In the engine's words.
    pub type_name: String,
    /// What its values are.
    #[serde(skip_serializing_if = "is_default")]
    pub family: Family,
    /// Whether NULL is forbidden.
    #[serde(skip_serializing_if = "is_default")]
    pub not_null: bool,
    /// Whether it is part of the primary key.
    #[serde(skip_serializing_if = "is_default")]
    pub primary_key: bool,
    /// Whether the engine numbers it, and it is the row id where the dialect has one.
    #[serde(skip_serializing_if = "is_default")]
    pub identity: bool,
    /// Whether `SELECT *` leaves it out.
    #[serde(skip_serializing_if = "is_default")]
    pub invisible: bool,
    /// Whether the account lacks the right to read it.
    #[serde(skip_serializing_if = "is_default")]
    pub unreadable: bool,
    /// Its default, as SQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    /// The SQL that computes it from other columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generated: Option<String>,
    /// Its comment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// The tables whose whole rows its type holds, at any depth. Since 1.1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub row_types: Vec<Name>,
    /// The fields inside it at any depth, each named by its whole path, such as `address.city`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Column>,
}

impl Column {
    /// The column, and then its fields.
    pub fn with_fields(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.fields)
    }
}

/// The sort of values in a column, for masks and imports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Family {
    /// Strings.
    Text,
    /// Whole numbers.
    Integer,
    /// Decimals and doubles.
    Fraction,
    /// Booleans.
    Boolean,
    /// Dates.
    Date,
    /// Dates with a time.
    Timestamp,
    /// Bytes.
    Bytes,
    /// Bits, which are written as a whole number and stored as bytes.
    Bits,
    /// Anything else.
    #[default]
    #[serde(other)]
    Other,
}

/// What a constraint is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ConstraintKind {
    /// The primary key.
    PrimaryKey,
    /// A unique key.
    Unique,
    /// A foreign key.
    ForeignKey,
    /// Any other condition on rows.
    #[default]
    #[serde(other)]
    Check,
}

/// A key or a check.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Constraint {
    /// Empty if it has none.
    pub name: String,
    /// What it is.
    pub kind: ConstraintKind,
    /// The columns of a key, in the table that has it.
    pub columns: Vec<String>,
    /// The table at the other end of a foreign key.
    pub other: Option<Name>,
    /// The columns that a foreign key points at.
    pub referenced_columns: Vec<String>,
    /// What deleting a referenced row does to rows that point at it, such as `CASCADE`. None if
    /// it changes none.
    pub on_delete: Option<String>,
    /// Likewise for changing a referenced key.
    pub on_update: Option<String>,
    /// A check's SQL.
    pub definition: Option<String>,
}

impl Constraint {
    /// A referential action in SQL's words, unless it is one that changes no row.
    pub fn action(words: &str) -> Option<String> {
        (!["", "NO ACTION", "RESTRICT"].contains(&words)).then(|| words.to_owned())
    }
}

/// An index.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Index {
    /// Its name.
    pub name: String,
    /// Whether it is unique.
    pub unique: bool,
    /// Whether it is the primary key's.
    pub primary: bool,
    /// SQL that names every column that it uses, such as `btree (a, lower(b)) WHERE c`.
    pub definition: String,
}

/// A trigger.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trigger {
    /// Its name.
    pub name: String,
    /// Which of `INSERT`, `UPDATE` and `DELETE` fire it.
    pub events: Vec<String>,
    /// When it fires and what it runs, as SQL.
    pub definition: String,
}

/// A schema.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Schema {
    /// Its name.
    pub name: String,
    /// Whether it is the engine's own.
    pub system: bool,
    /// Its comment.
    pub comment: Option<String>,
}

/// A function that a statement could run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Routine {
    /// The name that was asked for.
    pub asked: String,
    /// As the catalog spells it.
    pub name: Name,
    /// Whether a statement reaches it only by naming its schema.
    pub needs_schema: bool,
    /// Whether the engine vouches that it reads nothing but its arguments.
    pub pure: bool,
    /// Its text, if that is SQL or the engine's procedural form of it, and can be read.
    pub body: Option<String>,
    /// Where its body's unqualified names are looked for, if not where a statement's are.
    pub search_path: Vec<String>,
}
