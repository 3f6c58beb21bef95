//! The age at which objects become old, from the age table.
//!
//! Keeping an object young means copying it again, which pays only if it may well die first. So the
//! threshold stops short of the first age that mostly survives: zero, if even the first does.

use gleaner_core::memory::Bytes;

const HIGHEST: u8 = 6;
/// Ageing is futile for a cohort of which more than this survives the next pause.
const FUTILE: f64 = 0.6;
/// A cohort this small costs nothing to copy, and is too small to judge by.
const TRIVIAL: Bytes = Bytes::kib(16);
/// With a threshold of zero nothing ages, so it is raised this often to measure again.
const PAUSES_BETWEEN_TRIALS: u32 = 24;

pub(super) struct Tenuring {
    threshold: u8,
    /// What the last pause kept young, by the age that it had then.
    kept: [Bytes; 16],
    pauses_at_zero: u32,
}

impl Default for Tenuring {
    fn default() -> Self {
        Self { threshold: 1, kept: [Bytes::ZERO; 16], pauses_at_zero: 0 }
    }
}

impl Tenuring {
    pub(super) fn threshold(&self) -> u8 {
        self.threshold
    }

    /// Learns from a pause that used threshold `used`, and in which `ages` survived.
    pub(super) fn record(&mut self, ages: &[Bytes; 16], used: u8) {
        let judged = |age: &u8| self.kept[usize::from(*age)] > TRIVIAL;
        let survival = |age: u8| ages[usize::from(age) + 1].fraction_of(self.kept[usize::from(age)]);
        if let Some(age) = (0..HIGHEST).filter(judged).find(|&age| survival(age) > FUTILE) {
            self.threshold = age;
            self.pauses_at_zero = 0;
        } else if self.threshold == 0 {
            self.pauses_at_zero += 1;
            self.threshold = u8::from(self.pauses_at_zero >= PAUSES_BETWEEN_TRIALS);
        } else if judged(&(self.threshold - 1)) && ages[usize::from(self.threshold)] > TRIVIAL {
            // Even the oldest cohort is still thinning out.
            self.threshold = (self.threshold + 1).min(HIGHEST);
        }
        self.kept = *ages;
        self.kept[usize::from(used)..].fill(Bytes::ZERO);
    }
}
