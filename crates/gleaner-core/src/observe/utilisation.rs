//! Minimum mutator utilisation: the smallest share of any window of time that pauses left to the program.
//!
//! Sliding a window's end to the end of the pause that it is in, or back to that of the one before, never
//! lowers the paused time in it. So only windows that end with a pause need measuring.

use std::collections::VecDeque;
use std::time::Duration;

/// Follows the minimum for some lengths of window, keeping only the pauses within the longest.
#[derive(Clone, Debug)]
pub struct Utilisation {
    /// Each window's length, and the most paused time that one has held.
    worst: Vec<(Duration, Duration)>,
    recent: VecDeque<Pause>,
    paused: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Pause {
    start: Duration,
    end: Duration,
    /// The total of all earlier pauses.
    earlier: Duration,
}

impl Utilisation {
    /// No pauses yet. No window may be empty.
    pub fn new(windows: &[Duration]) -> Self {
        let worst = windows.iter().map(|&window| (window, Duration::ZERO)).collect();
        Self { worst, recent: VecDeque::new(), paused: Duration::ZERO }
    }

    /// Adds the next pause. Any part of it that overlaps the last is ignored.
    pub fn add(&mut self, start: Duration, length: Duration) {
        let last_end = self.recent.back().map_or(Duration::ZERO, |last| last.end);
        let (start, end) = (start.max(last_end), (start + length).max(last_end));
        self.recent.push_back(Pause { start, end, earlier: self.paused });
        self.paused += end - start;
        let mut oldest_needed = self.recent.len();
        for (window, worst) in &mut self.worst {
            let from = end.saturating_sub(*window);
            let index = self.recent.partition_point(|pause| pause.end < from);
            let first = self.recent[index];
            *worst = (*worst).max(self.paused - first.earlier - from.saturating_sub(first.start));
            oldest_needed = oldest_needed.min(index);
        }
        self.recent.drain(..oldest_needed);
    }

    /// Each window's length, and the most paused time in any window of that length.
    pub fn most_paused(&self) -> impl Iterator<Item = (Duration, Duration)> {
        self.worst.iter().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_trying_every_window() {
        let (mut random, lengths) = (fastrand::Rng::with_seed(1), [1, 7, 40, 300]);
        let time = |ticks: usize| Duration::from_micros(ticks as u64);
        for _ in 0..100 {
            let (mut utilisation, mut is_paused) = (Utilisation::new(&lengths.map(time)), Vec::new());
            while is_paused.len() < 1000 {
                is_paused.extend(vec![false; random.usize(..30)]);
                let length = random.usize(..12);
                utilisation.add(time(is_paused.len()), time(length));
                is_paused.extend(vec![true; length]);
            }
            let paused_in = |window: &[bool]| window.iter().filter(|&&is| is).count();
            let expected =
                lengths.map(|n| (time(n), time(is_paused.windows(n).map(paused_in).max().unwrap())));
            assert_eq!(utilisation.most_paused().collect::<Vec<_>>(), expected);
            assert!(utilisation.recent.len() < 100, "old pauses are forgotten");
        }
    }
}
