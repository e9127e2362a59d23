//! Reads the engines' plans: a line for each step, with what matters marked, and what the whole may cost.

use std::collections::HashMap;

use sqldock_plugin_api::{Dialect, Row, Rows};

/// An estimate is bad if it is off by this factor, and by this many rows.
const BAD_FACTOR: f64 = 10.0;
const BAD_ROWS: f64 = 100.0;

/// A plan is a text, a tree of rows that each name their parent, or a table.
fn steps(plan: &Rows) -> Vec<String> {
    let at = |name: &str| plan.columns.iter().position(|column| column == name);
    let mut depths = HashMap::new();
    let mut step = |row: &'_ Row| match (at("parent"), &row.0[..]) {
        (Some(parent), [.., Some(detail)]) => {
            let depth = depths.get(row.str(parent)).map_or(0, |depth| depth + 1);
            depths.insert(row.text(0), depth);
            "  ".repeat(depth) + detail
        }
        (_, [Some(text)] | [_, Some(text)]) => text.clone(),
        (_, cells) => {
            let given = plan.columns.iter().zip(cells).filter_map(|(name, cell)| {
                Some(format!("{name}={}", cell.as_ref().filter(|text| !text.is_empty())?))
            });
            given.collect::<Vec<_>>().join(" ")
        }
    };
    plan.rows.iter().flat_map(|row| step(row).lines().map(str::to_owned).collect::<Vec<_>>()).collect()
}

/// The number after the first `label`, or the end of a range there.
fn figure(line: &str, label: &str) -> Option<f64> {
    line.split_once(label)?.1.split([' ', ')']).next()?.rsplit("..").next()?.parse().ok()
}

/// What a step is expected to give, and what it gave.
fn row_counts(line: &str) -> (Option<f64>, Option<f64>) {
    match line.rsplit_once("(actual ") {
        Some((planned, actual)) => (
            planned.rsplit_once("(cost=").and_then(|(_, rest)| figure(rest, " rows=")),
            figure(actual, "rows="),
        ),
        None => (figure(line, " rows="), figure(line, " r_rows=")),
    }
}

/// Leaves out the figures that seldom matter. The step's own text may hold anything, and stays as it is.
fn shortened(line: &str) -> String {
    let start = line.rfind("(cost=").or_else(|| line.rfind("(actual ")).unwrap_or(line.len());
    let (step, figures) = line.split_at(start);
    let short = |word: &str| match (word.split_once('='), word.split_once("..")) {
        (Some(("width", _)), _) | (Some(("loops", "1)")), _) => ")".to_owned(),
        (Some((label, _)), Some((_, end))) => format!(" {label}={end}"),
        _ => format!(" {word}"),
    };
    step.trim_end().replacen("->  ", "-> ", 1) + &figures.split_whitespace().map(short).collect::<String>()
}

pub fn compact(plan: &Rows, dialect: &Dialect) -> Vec<String> {
    let steps = steps(plan);
    // Under a limit, a step is meant to give less than it could.
    let is_limited = steps.iter().any(|step| step.trim_start_matches([' ', '-', '>']).starts_with("Limit"));
    let marked = |step: &String| {
        let mut line = shortened(step);
        let is_stored = !step.contains("CONSTANT ROW") && !step.contains("<temporary>");
        if is_stored && dialect.full_scans.iter().any(|sign| step.contains(sign)) {
            line += " [full scan]";
        }
        if let (Some(planned), Some(actual)) = row_counts(step) {
            let is_off = |more: f64, less: f64| more >= less * BAD_FACTOR && more - less >= BAD_ROWS;
            if is_off(actual, planned) || (is_off(planned, actual) && !is_limited) {
                line += " [bad estimate]";
            }
        }
        line
    };
    steps.iter().map(marked).collect()
}

/// The cost of the outermost step that has one or, in a table, the most rows that one of its joins may read.
pub fn cost(plan: &Rows) -> f64 {
    if let Some(rows) = plan.columns.iter().position(|column| column == "rows") {
        let joins = plan.rows.chunk_by(|a, b| a.str(0) == b.str(0));
        let read =
            |join: &[Row]| join.iter().map(|row| row.str(rows).parse().unwrap_or(1.0_f64).max(1.0)).product();
        return joins.map(read).fold(0.0, f64::max);
    }
    // MySQL prints a subquery as a tree of its own, and leaves it out of the outer cost.
    let own = |step: &String| figure(&step[step.rfind("(cost=")?..], "(cost=");
    steps(plan)
        .chunk_by(|_, next| !next.contains("-> Select #"))
        .filter_map(|tree| tree.iter().find_map(own))
        .fold(0.0, f64::max)
}
