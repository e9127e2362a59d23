//! Bounds on a statement's size, checked before anything recurses over it.

use super::{Kind, Tokens};
use crate::{Refusal, Rule};

pub const MAX_SQL_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 100;
/// Tokens in a row with no comma between them. Each can add a level to the tree.
const MAX_CHAIN: usize = 40_000;
const MAX_SET_OPERATIONS: usize = 2_000;

pub fn check_length(sql: &str) -> Result<(), Refusal> {
    if sql.len() > MAX_SQL_BYTES {
        let message = format!("the SQL is {} bytes long, and the limit is 1 MiB", sql.len());
        return Err(Rule::Size.refuse(message, "send long values in `params`, or split the work"));
    }
    Ok(())
}

#[derive(Default)]
struct Group {
    /// Tokens since the last comma, and the deepest inner group among them.
    run: usize,
    inner: usize,
    deepest: usize,
}

/// Gives an upper bound on the depth of the statement's tree.
pub fn check_depth(tokens: &Tokens<'_>) -> Result<usize, Refusal> {
    let too = |message: String, hint| Err(Rule::Size.refuse(message, hint));
    let (mut outer, mut group, mut set_operations) = (Vec::new(), Group::default(), 0);
    for at in 0..tokens.len() {
        match (tokens.kind(at), tokens.text(at)) {
            (Kind::Mark, "(" | "[" | "{") if outer.len() == MAX_NESTING => {
                return too(
                    format!("brackets nest more than {MAX_NESTING} deep"),
                    "flatten the statement, with WITH if need be",
                );
            }
            (Kind::Mark, "(" | "[" | "{") => outer.push(std::mem::take(&mut group)),
            (Kind::Mark, ")" | "]" | "}") => {
                let closed = std::mem::replace(&mut group, outer.pop().unwrap_or_default());
                group.inner = group.inner.max(closed.deepest);
                group.run += 1;
            }
            (Kind::Mark, "," | ";") => (group.run, group.inner) = (0, 0),
            _ => group.run += 1,
        }
        group.deepest = group.deepest.max(group.run + group.inner);
        if group.deepest > MAX_CHAIN {
            let message = format!("a chain of operators is longer than {MAX_CHAIN} tokens");
            return too(message, "use a list such as IN (...) or VALUES, which may be of any length");
        }
        set_operations += usize::from(tokens.is_any(at, &["UNION", "INTERSECT", "EXCEPT"]));
        if set_operations > MAX_SET_OPERATIONS {
            return too(format!("more than {MAX_SET_OPERATIONS} queries are combined"), "use VALUES");
        }
    }
    Ok(group.deepest + set_operations)
}
