//! Figures as people read them, and sums that no file can overflow.

use std::time::Duration;

use gleaner_core::memory::Bytes;
use thousands::Separable;

/// Three figures and a unit.
pub(super) fn time(time: Duration) -> String {
    let nanos = time.as_nanos() as f64;
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let Some((unit, name)) = units.into_iter().find(|&(unit, _)| nanos >= unit) else {
        return format!("{nanos} ns");
    };
    let value = nanos / unit;
    format!("{value:.*} {name}", usize::from(value < 10.0) + usize::from(value < 100.0))
}

/// Formats a time that somebody chose, such as a goal, with exactly its own digits.
pub(super) fn round_time(time: Duration) -> String {
    let text = format!("{time:?}");
    let (figures, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(0));
    format!("{figures} {unit}")
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share > 0.0 && share < 0.0995), share * 100.0)
}

/// `part` as a share of `whole`, which may be zero.
pub(super) fn share(part: Duration, whole: Duration) -> f64 {
    part.div_duration_f64(whole.max(Duration::from_nanos(1)))
}

pub(super) fn number(count: impl Separable) -> String {
    count.separate_with_commas()
}

/// Such as "1 pause" and "1,200 pauses".
pub(super) fn count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

pub(super) fn total(counts: impl IntoIterator<Item = usize>) -> usize {
    counts.into_iter().fold(0, usize::saturating_add)
}

pub(super) fn total_size(sizes: impl IntoIterator<Item = Bytes>) -> Bytes {
    Bytes::new(total(sizes.into_iter().map(Bytes::get)))
}
