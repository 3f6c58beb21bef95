//! The sizes that follow from the heap's limit.

use gleaner_core::memory::{Bytes, CHUNK, lowest_limit};
use gleaner_core::options::{OptionError, Settings};
use gleaner_core::os;

use crate::runtime::Word;
use crate::{HeapError, Runtime};

const SMALLEST_LIMIT: Bytes = Bytes::mib(1);
const LARGEST_LIMIT: Bytes = Bytes::gib(1024);
const FEWEST_REGIONS: usize = 16;
/// Chunk tasks have room for no more.
const LARGEST_RESERVATION: Bytes = Bytes::gib(2048);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    /// The most memory that regions may take. A multiple of `region`.
    pub(crate) limit: Bytes,
    pub(crate) region: Bytes,
    /// The size of a slot inside an object.
    pub(crate) slot: Bytes,
    /// What references can address.
    reach: Bytes,
}

impl Geometry {
    /// The geometries to try, best first: the one that was asked for, or else ever smaller ones.
    pub(crate) fn choices<R: Runtime>(settings: &Settings) -> Result<Vec<Self>, OptionError> {
        const { assert!(R::COMPRESSED_SHIFT <= 3, "objects are aligned to 8 bytes only") };
        let slot = R::Slot::SIZE;
        let reach =
            if slot < Bytes::WORD { Bytes::gib(4 << R::COMPRESSED_SHIFT) } else { LARGEST_RESERVATION };
        let with_limit = |limit: Bytes| {
            let natural = Bytes::new(1 << (limit.get() / 256).ilog2()).clamp(Bytes::kib(64), Bytes::mib(1));
            let region = settings.region.unwrap_or(natural);
            Self { limit: limit.min(reach - region).round_down(region), region, slot, reach }
        };
        let choices: Vec<Self> = match settings.heap {
            Some(limit) if limit > reach => {
                let problem = format!("this runtime's compressed references reach only {reach}");
                return Err(OptionError::new(format_args!("heap={limit}"), problem));
            }
            Some(limit) => vec![with_limit(limit)],
            None => std::iter::successors(Some(automatic_limit().min(reach)), |&limit| Some(limit / 2))
                .take_while(|&limit| limit >= SMALLEST_LIMIT)
                .map(with_limit)
                .collect(),
        };
        let Self { limit, region, .. } = choices[0];
        if limit < region * FEWEST_REGIONS {
            let problem = format!("the heap limit of {limit} must hold at least {FEWEST_REGIONS} regions");
            return Err(OptionError::new(format_args!("region={region}"), problem));
        }
        if let Some(headroom) = settings.headroom.filter(|&headroom| headroom > limit / 2) {
            let problem = format!("it must be at most half of the heap limit of {limit}");
            return Err(OptionError::new(format_args!("headroom={headroom}"), problem));
        }
        Ok(choices)
    }

    /// The sizes of address range to try, best first. Addresses beyond the limit are what lets large
    /// objects find a long enough run.
    pub(super) fn ranges(self) -> [Bytes; 2] {
        let least = self.limit + self.region;
        [(self.limit * 3).min(self.reach).max(least), least]
    }

    /// The error for when the system refuses even the least range and its side tables.
    pub(crate) fn refused(self) -> HeapError {
        HeapError::AddressSpace { limit: self.limit, needed: self.limit + self.limit / 16 + CHUNK * 2 }
    }

    /// Anything larger is a large object.
    #[inline]
    pub(crate) fn largest_small(self) -> Bytes {
        self.region / 8
    }

    /// The usual size of a thread's or worker's buffer.
    #[inline]
    pub(crate) fn buffer(self) -> Bytes {
        (self.region / 4).min(Bytes::kib(32))
    }

    pub(crate) fn regions(self) -> usize {
        self.limit.get() / self.region.get()
    }
}

/// Three quarters of the machine's memory, or nearly all of a lower limit on the process. How much of that
/// the rest of the process leaves is measured as the heap grows.
fn automatic_limit() -> Bytes {
    let most = os::machine_memory() / 4 * 3;
    lowest_limit().map_or(most, |limit| most.min(limit - limit / 16)).clamp(SMALLEST_LIMIT, LARGEST_LIMIT)
}
