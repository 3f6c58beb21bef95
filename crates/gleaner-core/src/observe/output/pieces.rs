//! Appending text and numbers to a string. With `write!` a recording costs several times as much.

use std::time::Duration;

/// Appends each piece to a `String`.
macro_rules! put {
    ($out:expr, $($piece:expr),+ $(,)?) => {{ $($crate::observe::output::pieces::Piece::put($piece, &mut $out);)+ }};
}
pub(super) use put;

pub(super) trait Piece {
    fn put(self, out: &mut String);
}

impl Piece for &str {
    #[inline]
    fn put(self, out: &mut String) {
        out.push_str(self);
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Piece for $integer {
            fn put(self, out: &mut String) {
                out.push_str(itoa::Buffer::new().format(self));
            }
        }
    )*};
}
integers!(u8, u32, u64, usize);

/// In nanoseconds.
impl Piece for Duration {
    fn put(self, out: &mut String) {
        (self.as_nanos() as u64).put(out);
    }
}

/// A time in the trace format's microseconds.
pub(super) struct Micros(pub Duration);

impl Piece for Micros {
    fn put(self, out: &mut String) {
        let nanos = self.0.as_nanos() as u64;
        put!(*out, nanos / 1000, ".");
        out.extend([100, 10, 1].map(|unit| char::from(b'0' + (nanos / unit % 10) as u8)));
    }
}

/// A JSON array.
impl Piece for &[usize] {
    fn put(self, out: &mut String) {
        out.push('[');
        for (position, &number) in self.iter().enumerate() {
            put!(*out, if position == 0 { "" } else { "," }, number);
        }
        out.push(']');
    }
}

#[test]
fn times_and_lists_are_json() {
    let (mut out, time) = (String::new(), Duration::from_nanos(12_034));
    put!(out, Micros(time), " ", Micros(Duration::from_nanos(7)), " ", time, " ", &[1, 20][..], &[][..]);
    assert_eq!(out, "12.034 0.007 12034 [1,20][]");
}
