//! Whatever a file holds, the readers neither panic nor let it become markup.

use fastrand::Rng;
use gleaner_cli::report::explain;
use serde_json::{Value, json};

use super::{assert_says, stored};
use crate::text;

const FILES: [&str; 4] =
    ["precise.json", "conservative.json", "precise.heapsnapshot", "conservative.heapsnapshot"];
const MARKUP: &str = "\"></title><script>x</script>\u{1b}[2J\n&";

/// Returns whether it was accepted.
fn survives(contents: Vec<u8>) -> bool {
    let Ok(document) = explain(contents, None) else { return false };
    let (summary, page) = (document.to_text(), document.to_page());
    assert!(!page.contains("<script") && !summary.contains('\u{1b}'), "{summary}");
    assert!(page.len() < 1 << 20 && !summary.contains("NaN"), "{summary}");
    true
}

/// Runs `case` on each file with each seed, and returns the share of its results that were accepted.
/// `GLEANER_FUZZ_SEEDS` asks for a longer search.
fn fuzz(case: impl Fn(Vec<u8>, &mut Rng) -> Vec<u8> + std::panic::RefUnwindSafe) -> f64 {
    let seeds = std::env::var("GLEANER_FUZZ_SEEDS").map_or(250, |count| count.parse().unwrap());
    let cases = (0..seeds).flat_map(|seed| FILES.map(|name| (name, seed)));
    let accepted = cases.filter(|&(name, seed)| {
        let outcome = std::panic::catch_unwind(|| survives(case(stored(name), &mut Rng::with_seed(seed))));
        outcome.unwrap_or_else(|_| panic!("{name} failed with seed {seed}"))
    });
    accepted.count() as f64 / (seeds as f64 * FILES.len() as f64)
}

#[test]
fn damaged_bytes_never_cause_a_panic() {
    let accepted = fuzz(|mut contents, random| {
        for _ in 0..random.usize(1..4) {
            let [at, from] = [(); 2].map(|()| random.usize(..contents.len() - 200));
            match random.u8(..4) {
                0 => contents[at] = random.u8(..),
                1 => contents[at] = random.digit(10) as u8,
                2 => drop(contents.drain(at..at + random.usize(..20))),
                _ => drop(contents.splice(at..at, contents[from..from + random.usize(..200)].to_vec())),
            }
        }
        contents
    });
    assert!(accepted > 0.2, "too few cases got past the parser: {accepted}");
}

fn distort(value: &mut Value, rarity: u32, random: &mut Rng) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| distort(item, rarity, random)),
        Value::Object(fields) => fields.values_mut().for_each(|item| distort(item, rarity, random)),
        _ if random.u32(..rarity) != 0 => {}
        Value::String(_) => *value = json!(random.choice([MARKUP, "", "full", "remark", "limit", "stop"])),
        Value::Number(number) if number.is_f64() => {
            *value = json!(random.choice([0.0, -1.0, 1e-3, 5e3, 1e15, 1e300]))
        }
        _ => *value = json!(random.choice([0, 1, 7, 14, 70, 65_535, 1 << 32, 1 << 62, u64::MAX])),
    }
}

#[test]
fn extreme_values_never_cause_a_panic() {
    let accepted = fuzz(|contents, random| {
        let mut file = serde_json::from_slice(&contents).unwrap();
        distort(&mut file, 8 << random.u32(..5), random);
        file.to_string().into()
    });
    assert!(accepted > 0.4, "too few cases got past the parser: {accepted}");
}

#[test]
fn names_stay_text() {
    let name = json!(MARKUP.replace('/', "")).to_string();
    let thread =
        format!("\"slowest_thread\":{{\"id\":7,\"name\":{name},\"time_to_stop\":9000000}},\"number\"");
    for (file, old, new) in [
        ("precise.json", "\"leak\"", &name),
        ("precise.json", "\"number\"", &thread),
        ("precise.heapsnapshot", "\"leak::Session\"", &name),
    ] {
        let document = explain(text(&stored(file)).replace(old, new).into(), None).unwrap();
        assert_says(&document.to_page(), &["&quot;&gt;&lt;title&gt;&lt;script&gt;x"]);
        assert_says(&document.to_text(), &["<script>x<script>\\u{1b}[2J\\n&"]);
        assert!(!document.to_page().contains("<script"));
    }
}
