//! Choosing which allocations to sample.
//!
//! Each byte is chosen with the same small probability, whatever came before, and an object is sampled if one of
//! its bytes is. So no pattern of sizes can fall into step with the samples, and an object's chance follows
//! from its size alone.
//!
//! Nothing here calls `exp` or `log`, for which every program would have to load the maths library.

use crate::memory::Bytes;
use crate::os;

/// One thread's distance to its next sample. All zeros is a valid value.
#[derive(Clone, Copy, Debug)]
pub struct Countdown {
    left: Bytes,
    mean: Bytes,
    random_state: u64,
}

impl Countdown {
    /// For a thread that takes no samples.
    pub const NEVER: Self = Self { left: Bytes::new(usize::MAX), mean: Bytes::ZERO, random_state: 0 };

    pub(super) fn new(mean: Bytes, seed: u64) -> Self {
        let mut countdown = Self { left: Bytes::ZERO, mean, random_state: seed };
        countdown.restart();
        countdown
    }

    /// How much can be allocated without a sample.
    #[inline]
    pub fn left(&self) -> Bytes {
        self.left
    }

    /// Counts allocations that are known to fit in what is [`left`](Self::left).
    #[inline(always)]
    pub fn skip(&mut self, size: Bytes) {
        self.left -= size;
    }

    /// Counts an allocation, and says whether to sample it.
    #[inline]
    pub fn advance(&mut self, size: Bytes) -> bool {
        let is_sampled = size > self.left;
        match is_sampled {
            true => self.restart(),
            false => self.skip(size),
        }
        is_sampled
    }

    /// Draws the distance to the next sample from the geometric distribution, without a logarithm. The binary digits of
    /// such a number are independent, so each is drawn by itself. The odds that the digit worth n is set equal the
    /// chance that none of n bytes is chosen.
    #[cold]
    fn restart(&mut self) {
        let mut random = fastrand::Rng::with_seed(self.random_state);
        self.left = os::with_default_floats(|| {
            let odds =
                std::iter::successors(Some(chance_of_missing_a_byte(self.mean)), |odds| Some(odds * odds));
            let digits = odds.take_while(|&odds| odds > f64::EPSILON).enumerate();
            Bytes::new(
                digits.map(|(place, odds)| usize::from(random.f64() * (1.0 + odds) < odds) << place).sum(),
            )
        });
        self.random_state = random.get_seed();
    }
}

fn chance_of_missing_a_byte(mean: Bytes) -> f64 {
    1.0 - 1.0 / mean.get() as f64
}

/// How many objects a sample of this size stands for: the inverse of its chance.
pub(super) fn weight(size: Bytes, mean: Bytes) -> f64 {
    // At 2 GiB an object is all but certain to be sampled, even with the longest mean.
    1.0 / (1.0 - chance_of_missing_a_byte(mean).powi(size.get().try_into().unwrap_or(i32::MAX)))
}

#[test]
fn estimates_are_unbiased_for_sizes_far_below_and_above_the_mean() {
    const ROUNDS: usize = 200_000;
    let (mean, sizes) = (Bytes::kib(1), [64, 1024, 200, 3000, 1 << 33].map(Bytes::new));
    let (mut countdown, mut estimates) = (Countdown::new(mean, 1), [0.0; 5]);
    for (index, &size) in sizes.iter().enumerate().cycle().take(ROUNDS * sizes.len()) {
        if countdown.advance(size) {
            estimates[index] += weight(size, mean);
        }
    }
    assert!(estimates.iter().all(|count| (count / ROUNDS as f64 - 1.0).abs() < 0.03), "{estimates:?}");
}
