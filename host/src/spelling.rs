//! Finds what a misspelt name was meant to be.

/// Up to `most` of the `candidates` that resemble `name`, the nearest first.
pub fn nearest<'c>(name: &str, candidates: impl IntoIterator<Item = &'c str>, most: usize) -> Vec<&'c str> {
    let plain = |text: &str| {
        text.chars()
            .take(100)
            .filter(|c| c.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .collect::<String>()
    };
    let name = plain(name);
    let distance = |candidate: &'c str| {
        let other = plain(candidate);
        let edits = strsim::osa_distance(&name, &other);
        let contained = name.len().min(other.len()) >= 3 && (other.contains(&name) || name.contains(&other));
        (edits <= name.len().div_ceil(3) || contained).then_some((edits, candidate))
    };
    let mut close: Vec<_> = candidates.into_iter().filter_map(distance).collect();
    close.sort_unstable();
    close.dedup();
    close.into_iter().take(most).map(|(_, candidate)| candidate).collect()
}

/// Advice on a wrong name: the nearest valid one, or else all of them.
pub fn advice<'c>(name: &str, valid: impl IntoIterator<Item = &'c str>) -> String {
    let valid: Vec<_> = valid.into_iter().collect();
    match nearest(name, valid.iter().copied(), 1).first() {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if valid.is_empty() => "there are none".to_owned(),
        None => format!("use one of: {}", valid.join(", ")),
    }
}
