//! Comparing names.

use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

/// A form under which two names are equal if any engine could take them for the same: MySQL reads
/// `pİn` as `pin`. It is only for finding what to refuse.
pub fn loose(name: &str) -> String {
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    name.nfkd()
        .filter(|c| !is_combining_mark(*c))
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

/// Whether `text` fits `pattern`, in which `any` stands for any run of characters.
pub fn glob_matches(pattern: &str, any: char, text: &str) -> bool {
    let mut parts = pattern.split(any);
    let Some(mut rest) = text.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}

/// Whether a name in its [`loose`] form is on one of a dialect's lists.
pub fn listed(list: &[String], name: &str) -> bool {
    list.iter().any(|pattern| glob_matches(pattern, '*', name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs() {
        for (pattern, text, fits) in
            [("*token*", "token", true), ("a*a", "a", false), ("a*b*c", "abbc", true), ("a", "ab", false)]
        {
            assert_eq!(glob_matches(pattern, '*', text), fits, "{pattern} {text}");
        }
    }

    #[test]
    fn odd_letters_fold() {
        assert_eq!(
            [loose("pİn"), loose("\u{212a}ey"), loose("tax_íd"), loose("pın")],
            ["pin", "key", "tax_id", "pin"]
        );
    }
}
