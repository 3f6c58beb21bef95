//! Counting what objects own outside the heap, and keeping within a limit that includes it.

use gleaner_core::memory::Bytes;
use gleaner_core::observe::Cause;

use super::Mutator;
use crate::control::Order;
use crate::thread::Local;
use crate::{External, Full, OutOfMemory, Owned, Runtime};

/// External growth is charged in lumps of this size, to spare the lock.
const EXTERNAL_LUMP: Bytes = Bytes::kib(64);

impl<R: Runtime> Mutator<R> {
    /// Starts counting `size` of memory that an object owns outside the heap.
    pub fn track_external(&self, size: Bytes) -> External {
        let mut external = External::new(&self.shared().external);
        self.resize_external(&mut external, size);
        external
    }

    /// Changes what `external` counts.
    pub fn resize_external(&self, external: &mut External, size: Bytes) {
        self.with_local(|local| self.charge_external(local, external.resize(size), EXTERNAL_LUMP));
    }

    /// Says that an object with a destructor, which owned `before`, now owns `after`. It counts until the
    /// object is destroyed, when [`Runtime::owned`] must give the same.
    #[inline]
    pub fn count_owned(&self, before: Owned, after: Owned) {
        let is_lump = self.with_local(|local| {
            local.owned.add(before, after);
            local.owned.is_lump()
        });
        if is_lump {
            self.report_owned(EXTERNAL_LUMP);
        }
    }

    /// [`Heap::memory_used`](crate::Heap::memory_used), with all of this thread's changes.
    pub fn memory_used(&self) -> Bytes {
        self.report_owned(EXTERNAL_LUMP);
        self.heap.memory_used()
    }

    /// Tells the heap of this thread's changes, and charges the growth if it has come to `lump`.
    #[inline(never)]
    pub(super) fn report_owned(&self, lump: Bytes) {
        let heap = self.shared();
        self.with_local(|local| {
            let change = std::mem::take(&mut local.owned);
            heap.external.apply(change);
            heap.resources.add(change.new_resources());
            self.charge_external(local, change.growth(), lump);
        });
        if heap.resources.is_look_due() {
            self.raise_flag();
        }
    }

    fn charge_external(&self, local: &mut Local, growth: Bytes, lump: Bytes) {
        local.external += growth;
        if local.external >= lump {
            let grown = std::mem::take(&mut local.external);
            self.charge(&mut local.debt, |budget| budget.charge_other(grown, Cause::External));
        }
    }

    /// Looks at what opaque resources hold, if it is time to, and collects if files are running short.
    pub(super) fn watch_resources(&mut self) {
        if !self.shared().resources.is_look_due() {
            return;
        }
        let heap = self.shared().clone();
        self.report_owned(EXTERNAL_LUMP);
        let growth = heap.resources.look_at_memory(&heap.external);
        self.with_local(|local| self.charge_external(local, growth, EXTERNAL_LUMP));
        heap.resources.look_at_files(|order| {
            self.pause(order, Cause::External);
            self.poll_if_needed();
            self.destroy_all();
        });
    }

    /// Collects, ever harder, until the memory limit has room for `request`.
    pub(super) fn keep_within_memory_limit(&mut self, request: Option<Bytes>) -> Result<(), OutOfMemory> {
        let Some(limit) = self.heap.memory_limit() else { return Ok(()) };
        let request = Full { size: Some(request.unwrap_or(Bytes::ZERO)), limit };
        let fits = |this: &Self, spare| this.memory_used() + request.requested() + spare <= limit;
        if request.is_too_large() {
            return Err(OutOfMemory::over_memory_limit(request, None));
        }
        if fits(self, Bytes::ZERO) {
            return Ok(());
        }
        // Young pauses that win only a little would come ever more often.
        for (order, spare) in [(Order::Ordinary, limit / 16), (Order::Full, Bytes::ZERO)] {
            self.pause(order, Cause::External);
            self.poll_if_needed();
            self.destroy_all();
            if fits(self, spare) {
                return Ok(());
            }
        }
        Err(OutOfMemory::over_memory_limit(request, Some(self.memory_used())))
    }
}
