//! Rust's names for types, cut to what a person would write.

use std::collections::HashMap;

fn without_paths(name: &str) -> String {
    let Some((paths, last)) = name.rsplit_once("::") else { return name.into() };
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let kept: String = paths.split("::").map(|part| part.trim_end_matches(is_word)).chain([last]).collect();
    kept.replace("<'_>", "").replace("'_, ", "")
}

/// Shortens each name, unless that would confuse it with another.
pub(super) fn shorten(names: &mut [String]) {
    let short: Vec<_> = names.iter().map(|name| without_paths(name)).collect();
    let mut meanings = HashMap::new();
    for (short, name) in short.iter().zip(&*names) {
        let (first, is_clear) = meanings.entry(short).or_insert((name, true));
        *is_clear &= *first == name;
    }
    let are_clear: Vec<_> = short.iter().map(|short| meanings[short].1).collect();
    for ((name, short), is_clear) in names.iter_mut().zip(short).zip(are_clear) {
        if is_clear {
            *name = short;
        }
    }
}

#[test]
fn paths_go_unless_they_tell_types_apart() {
    let mut names =
        ["[a::b::Gc<'_, c::D<'_>>]", "a::Node", "b::Node", "é::Ü", "é::Ü", "+8"].map(String::from);
    shorten(&mut names);
    assert_eq!(names, ["[Gc<D>]", "a::Node", "b::Node", "Ü", "Ü", "+8"]);
}
