//! How an engine's SQL is written, and which parts of it are dangerous.
//!
//! Lists of function names are in lower case, and `*` in one stands for any characters.

use serde::{Deserialize, Serialize};

use crate::Name;

/// Splits a list at white space: the short way to write a [`Dialect`]'s lists.
pub fn words(list: &str) -> Vec<String> {
    list.split_whitespace().map(str::to_owned).collect()
}

/// An engine's SQL. The default is standard SQL.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Dialect {
    /// The nearest grammar: `postgresql`, `mysql`, `sqlite`, `bigquery`, `duckdb` or another that
    /// sqlparser names. Empty for a generic one.
    pub grammar: String,
    /// How text splits into tokens. The driver must keep its sessions in agreement with this.
    pub lexicon: Lexicon,
    /// How names compare.
    pub folding: Folding,
    /// Longer names are cut to this many bytes.
    pub max_name_bytes: Option<usize>,
    /// What goes before a statement to get its plan, such as `EXPLAIN`.
    pub explain: String,
    /// The same, for a plan in JSON.
    pub explain_json: Option<String>,
    /// The same, for a plan that is run and measured. The first that the server can parse is used. Since 1.1.
    pub explain_measured: Vec<String>,
    /// What stands in a line of a plan that reads a whole table. A plan in columns has `name=value`. Since 1.1.
    pub full_scans: Vec<String>,
    /// Whether a plan gives a `cost=` or, failing that, the `rows` that each step of a join reads. Since 1.1.
    pub plan_costs: bool,
    /// Functions that act outside the transaction. They need `admin`.
    pub admin_functions: Vec<String>,
    /// Functions that write, and that the engine's read-only mode stops.
    pub writing_functions: Vec<String>,
    /// Functions that change the session when they are given an argument.
    pub setting_functions: Vec<String>,
    /// Functions that run SQL from a string. They need `admin` unless every argument is a literal
    /// that the host can judge.
    pub sql_functions: Vec<String>,
    /// Whether `x.f` can mean `f(x)`.
    pub field_calls: bool,
    /// The `admin_functions` that take several arguments, and so cannot be written as a field.
    pub never_fields: Vec<String>,
    /// Built-in functions that read nothing but their arguments, the clock and harmless settings, each
    /// with its namespace if it has one.
    /// Under data rules any other must be found by `Connection::routines`.
    pub safe_functions: Vec<String>,
    /// Built-in functions that tell of the table named by their first argument.
    pub table_name_functions: Vec<String>,
    /// Pragmas that only report when written with no argument.
    pub reading_pragmas: Vec<String>,
    /// Pragmas that only report, whatever their argument.
    pub inspecting_pragmas: Vec<String>,
    /// First words of statements that cannot run inside a transaction, such as `VACUUM`.
    pub outside_transaction: Vec<String>,
    /// SQL for a count that rises with each row that this session updates or deletes in the table
    /// whose quoted name is the string `{}`. Without it, the host measures a cascade by counting rows.
    pub changed_rows: Option<String>,
    /// Whether a row that an upsert or a `REPLACE` overwrites counts as two affected rows.
    pub overwrites_count_twice: bool,
    /// Words besides `SELECT`, `WITH`, `VALUES`, `TABLE` and `FROM` that can start a subquery. Data rules refuse those.
    pub subquery_words: Vec<String>,
    /// Whether transactions lack `SAVEPOINT`.
    pub no_savepoints: bool,
    /// Whether `FROM t, t.items` reads the array `items` of each row of `t`.
    pub field_joins: bool,
    /// Whether `ONLY t` reads a table without its descendants.
    pub only_tables: bool,
    /// Whether `x IN t` reads the table `t`.
    pub in_table: bool,
    /// Whether every query of a `WITH` sees the later ones, even without `RECURSIVE`.
    pub ctes_see_all: bool,
    /// Whether grouping by a primary key covers the other columns only when it is a real table's.
    pub groups_by_table_key: bool,
    /// Names for a row's identity column, such as `rowid`.
    pub row_id_names: Vec<String>,
    /// Names that tell which partition holds a row, in a statement or a trigger, such as `tableoid`. Since 1.1.
    pub row_place_names: Vec<String>,
    /// What ends a subquery so that no outer condition is moved into it.
    pub fence: String,
    /// SQL for the `last4` mask, with `{}` for the column. Without it the column is redacted.
    pub mask_last4: Option<String>,
    /// Likewise for the `email` mask.
    pub mask_email: Option<String>,
    /// The system relations that stay readable under data rules.
    pub system_relations: Vec<SystemRelation>,
    /// The statements like `SHOW` that stay usable under data rules.
    pub listings: Vec<Listing>,
}

impl Dialect {
    /// `name` as a quoted identifier.
    pub fn quote(&self, name: &str) -> String {
        match self.lexicon.backtick_names {
            true if self.lexicon.triple_strings => format!("`{}`", escaped(name, '`')),
            true => format!("`{}`", name.replace('`', "``")),
            false => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// A table's name, quoted and qualified.
    pub fn quote_table(&self, table: &Name) -> String {
        match table.schema.as_str() {
            "" => self.quote(&table.name),
            schema => format!("{}.{}", self.quote(schema), self.quote(&table.name)),
        }
    }

    /// `text` as a string literal.
    pub fn literal(&self, text: &str) -> String {
        if self.lexicon.triple_strings {
            return format!("'{}'", escaped(text, '\''));
        }
        let text = text.replace('\'', "''");
        match self.lexicon.backslash_escapes {
            true => format!("'{}'", text.replace('\\', "\\\\")),
            false => format!("'{text}'"),
        }
    }

    /// The placeholder for a statement's parameter, counted from 1.
    pub fn placeholder(&self, number: usize) -> String {
        match self.lexicon.dollar_placeholders {
            true => format!("${number}"),
            false => "?".to_owned(),
        }
    }
}

/// Text for between quotes, where a backslash is the only escape and a line cannot be broken.
fn escaped(text: &str, quote: char) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if c == quote || c == '\\' => out.extend(['\\', c]),
            ..' ' => out += &format!("\\x{:02x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out
}

/// Where an engine's tokens differ from the standard's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Lexicon {
    /// A backslash escapes in every string.
    pub backslash_escapes: bool,
    /// A backslash escapes in `E'..'`.
    pub escape_strings: bool,
    /// `$tag$..$tag$` is a string.
    pub dollar_strings: bool,
    /// `'''..'''` and `r'..'` are strings, and a quote is escaped only by a backslash.
    pub triple_strings: bool,
    /// `".."` is a string and not a name.
    pub double_quoted_strings: bool,
    /// `'..'` is a name where no string can stand.
    pub single_quoted_names: bool,
    /// `` `..` `` is a name.
    pub backtick_names: bool,
    /// `[..]` is a name.
    pub bracket_names: bool,
    /// `U&".."` is a name with escapes.
    pub unicode_names: bool,
    /// A table's name is a path, all of which but the last part is its schema. It may stand in one pair
    /// of quotes, and without them its first part may hold dashes.
    pub path_names: bool,
    /// A name may start with a digit.
    pub digit_names: bool,
    /// Block comments nest.
    pub nested_comments: bool,
    /// `#` starts a comment.
    pub hash_comments: bool,
    /// `--` starts a comment only before white space.
    pub spaced_dash_comments: bool,
    /// A carriage return ends a line comment too.
    pub return_ends_comment: bool,
    /// `/*! */` holds code, and `/*+ */` holds hints.
    pub executable_comments: bool,
    /// Placeholders are `$1`, and `?` is an operator.
    pub dollar_placeholders: bool,
    /// The characters that start a variable or a named placeholder, such as `@`.
    pub variable_sigils: String,
}

/// How an engine compares names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Folding {
    /// Case never counts.
    #[default]
    Insensitive,
    /// An unquoted name is lower-cased, and then case counts.
    Lower,
    /// Case may count in the names of tables, but not of columns or functions.
    TablesExact,
}

/// A system relation, and how to leave out its rows about guarded things. Each expression is SQL
/// over the relation under the alias `t`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SystemRelation {
    /// Its name, in lower case.
    pub name: Name,
    /// The columns that may be read. Empty for all.
    pub columns: Vec<String>,
    /// The schema that a row is about.
    pub schema: Option<String>,
    /// The table that a row is about.
    pub table: Option<String>,
    /// The schema and name of a second table that a row may be about.
    pub other_table: Option<(String, String)>,
    /// The column that a row is about.
    pub column: Option<String>,
    /// A column that holds SQL, which is withheld when it names something guarded.
    pub definition: Option<String>,
    /// Columns that are NULL unless a condition holds, each with that. Since 1.1.
    pub shown_if: Vec<(String, String)>,
}

/// What a word of a statement, or a cell of a result, names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    /// A schema.
    Schema,
    /// A table.
    Table,
    /// A column.
    Column,
}

/// A statement such as `SHOW COLUMNS FROM t`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    /// Its first words, in upper case.
    pub words: String,
    /// What the name after them is, if one may follow.
    pub subject: Option<Subject>,
    /// The result column that names something in each row, so that rows can be left out. A listing
    /// about a table that has none is refused if anything in that table is guarded.
    pub rows: Option<(usize, Subject)>,
}

impl Listing {
    /// One listing for each of the comma-separated `forms`.
    pub fn each(forms: &str, subject: Option<Subject>, rows: Option<(usize, Subject)>) -> Vec<Self> {
        forms.split(',').map(|words| Self { words: words.trim().to_owned(), subject, rows }).collect()
    }
}
