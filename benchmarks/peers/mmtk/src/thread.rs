//! The mutator's side: inlined allocation and barriers, and a shadow stack.
//!
//! As in Gleaner's own ports, allocation never collects. It asks for a pause, which comes at the next poll,
//! so only what lives across a poll is pushed on the shadow stack.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::{Duration, Instant};

use mmtk::memory_manager;
use mmtk::util::alloc::{AllocationOptions, AllocatorInfo, BumpPointer};
use mmtk::util::metadata::side_metadata::global_side_metadata_vm_base_address;
use mmtk::util::{Address, ObjectReference};
use mmtk::{AllocationSemantics, Mutator};

use crate::binding::{self, header, Vm, ARRAY, HEAP, YIELD};

pub const NO_BARRIER: u8 = 0;
pub const OBJECT_BARRIER: u8 = 1;
pub const SNAPSHOT_BARRIER: u8 = 2;

/// An object, or null. Its fields are numbered from 0, after the header.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Ref(*mut u64);

pub const NULL: Ref = Ref(std::ptr::null_mut());

impl Ref {
    #[inline(always)]
    pub fn field(self, index: usize) -> *mut u64 {
        // SAFETY: the workloads name only fields that their objects have.
        unsafe { self.0.add(1 + index) }
    }

    #[inline(always)]
    pub fn word(self, index: usize) -> u64 {
        // SAFETY: the workloads keep no reference across a poll but on the shadow stack, so the object is current.
        unsafe { *self.field(index) }
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> Ref {
        Ref(self.word(index) as *mut u64)
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0 as u64
    }

    fn object(self) -> ObjectReference {
        // SAFETY: only objects are passed to MMTk, never `NULL`.
        unsafe { ObjectReference::from_raw_address_unchecked(Address::from_ptr(self.0)) }
    }
}

/// `BARRIER` is a constant so that each plan pays only for its own, as it would under a JIT.
pub struct Thread<const BARRIER: u8> {
    cursor: usize,
    limit: usize,
    log_bits: *const u8,
    mutator: *mut Mutator<Vm>,
    /// MMTk's own copy of `cursor` and `limit`.
    bump: *mut BumpPointer,
    largest_small: usize,
    pub roots: Vec<Ref>,
    pub pauses: Vec<Duration>,
}

// SAFETY: MMTk does not tie a mutator to the thread that made it.
unsafe impl<const BARRIER: u8> Send for Thread<BARRIER> {}

impl<const BARRIER: u8> Thread<BARRIER> {
    pub fn new() -> Self {
        let (heap, mutator) = (HEAP.get().unwrap(), binding::attach());
        let selector = memory_manager::get_allocator_mapping(heap, AllocationSemantics::Default);
        let AllocatorInfo::BumpPointer { bump_pointer_offset } = AllocatorInfo::new::<Vm>(selector) else {
            panic!("the plan has no bump allocator")
        };
        Self {
            cursor: 0,
            limit: 0,
            log_bits: global_side_metadata_vm_base_address().to_ptr(),
            mutator,
            // SAFETY: MMTk gives this offset as that of a field of the mutator.
            bump: unsafe { mutator.byte_add(bump_pointer_offset).cast() },
            largest_small: heap.get_plan().constraints().max_non_los_default_alloc_bytes,
            roots: Vec::with_capacity(64),
            pauses: Vec::new(),
        }
    }

    /// An object whose first `references` fields are references.
    #[inline(always)]
    pub fn object<const N: usize>(&mut self, references: usize, fields: [u64; N]) -> Ref {
        let object = self.small(8 + 8 * N, header(8 + 8 * N, references));
        // SAFETY: the new object has room for `N` fields.
        unsafe { object.field(0).cast::<[u64; N]>().write(fields) };
        object
    }

    /// A length and then `size` bytes, which MMTk has zeroed.
    #[inline(always)]
    pub fn plain_array(&mut self, length: usize, size: usize) -> Ref {
        let size = (16 + size + 7) & !7;
        self.array(length, size, header(size, 0))
    }

    pub fn reference_array(&mut self, length: usize) -> Ref {
        let size = 16 + 8 * length;
        self.array(length, size, header(size, length) | ARRAY)
    }

    #[inline(always)]
    fn array(&mut self, length: usize, size: usize, header: usize) -> Ref {
        let object =
            if size < self.largest_small { self.small(size, header) } else { self.large(size, header) };
        // SAFETY: every array has room for its length.
        unsafe { *object.field(0) = length as u64 };
        object
    }

    /// For these plans and features, `post_alloc` does nothing to a small object.
    #[inline(always)]
    fn small(&mut self, size: usize, header: usize) -> Ref {
        let mut start = self.cursor;
        if start + size <= self.limit {
            self.cursor = start + size;
        } else {
            start = self.slow(size, AllocationSemantics::Default);
        }
        // SAFETY: `start` begins `size` fresh bytes.
        unsafe { *(start as *mut usize) = header };
        Ref(start as *mut u64)
    }

    #[cold]
    fn large(&mut self, size: usize, header: usize) -> Ref {
        let object = Ref(self.slow(size, AllocationSemantics::Los) as *mut u64);
        // SAFETY: the memory is fresh, and only this thread uses its mutator while it runs.
        unsafe {
            *object.0 = header as u64;
            memory_manager::post_alloc(&mut *self.mutator, object.object(), size, AllocationSemantics::Los);
        }
        object
    }

    #[cold]
    #[inline(never)]
    fn slow(&mut self, size: usize, semantics: AllocationSemantics) -> usize {
        // SAFETY: `bump` points into the mutator, which only this thread uses while it runs.
        unsafe {
            (*self.bump).reset(Address::from_usize(self.cursor), Address::from_usize(self.limit));
            loop {
                let allow_overcommit = YIELD.load(Relaxed);
                let options =
                    AllocationOptions { allow_overcommit, at_safepoint: false, allow_oom_call: true };
                let start =
                    memory_manager::alloc_with_options(&mut *self.mutator, size, 8, 0, semantics, options);
                if !start.is_zero() {
                    (self.cursor, self.limit) =
                        ((*self.bump).cursor.as_usize(), (*self.bump).limit.as_usize());
                    return start.as_usize();
                }
                assert!(!allow_overcommit, "out of memory");
                YIELD.store(true, Relaxed);
            }
        }
    }

    #[inline(always)]
    pub fn should_yield(&self) -> bool {
        YIELD.load(Relaxed)
    }

    /// May move every object. `live` is updated, as are the roots.
    #[inline(always)]
    pub fn poll<const N: usize>(&mut self, live: [Ref; N]) -> [Ref; N] {
        if !self.should_yield() {
            return live;
        }
        let base = self.roots.len();
        self.roots.extend(live);
        self.pause();
        let live = std::array::from_fn(|index| self.roots[base + index]);
        self.roots.truncate(base);
        live
    }

    #[cold]
    #[inline(never)]
    fn pause(&mut self) {
        let start = Instant::now();
        self.stop();
        self.resume();
        self.pauses.push(start.elapsed());
    }

    /// Until `resume`, objects may move and the roots must be left alone.
    pub fn stop(&mut self) {
        let roots = self.roots.as_mut_ptr_range();
        let roots = Address::from_mut_ptr(roots.start)..Address::from_mut_ptr(roots.end);
        // SAFETY: mutators are never freed, and this field never changes.
        binding::stop(unsafe { (*self.mutator).mutator_tls }, roots);
    }

    pub fn resume(&mut self) {
        // SAFETY: mutators are never freed, and this field never changes.
        binding::resume(unsafe { (*self.mutator).mutator_tls });
        (self.cursor, self.limit) = (0, 0);
    }

    #[inline(always)]
    fn is_unlogged(&self, object: Ref) -> bool {
        let address = object.bits() as usize;
        // SAFETY: with a barrier, MMTk maps a log bit for each word of the heap.
        BARRIER != NO_BARRIER && unsafe { *self.log_bits.add(address >> 6) } >> (address >> 3 & 7) & 1 == 1
    }

    /// Either slow path only records `object` or reads its old fields, so both can come before the store.
    #[inline(always)]
    pub fn set(&mut self, object: Ref, index: usize, value: Ref) {
        if self.is_unlogged(object) {
            self.log_object(object, Address::from_mut_ptr(object.field(index)));
        }
        // SAFETY: the object is current, and has this field.
        unsafe { *object.field(index) = value.bits() };
    }

    /// Records one slot and leaves the array unlogged, so that no store causes a scan of all of it.
    #[inline(always)]
    pub fn set_element(&mut self, array: Ref, index: usize, value: Ref) {
        if self.is_unlogged(array) {
            self.log_slot(Address::from_mut_ptr(array.field(1 + index)));
        }
        // SAFETY: the array is current, and has this element.
        unsafe { *array.field(1 + index) = value.bits() };
    }

    #[inline(always)]
    pub fn swap_element(&mut self, array: Ref, index: usize, value: Ref) -> Ref {
        if self.is_unlogged(array) {
            self.log_slot(Address::from_mut_ptr(array.field(1 + index)));
        }
        // SAFETY: the element is aligned, and threads that share it only swap it.
        Ref(unsafe { AtomicU64::from_ptr(array.field(1 + index)) }.swap(value.bits(), AcqRel) as *mut u64)
    }

    #[cold]
    #[inline(never)]
    fn log_object(&mut self, object: Ref, slot: Address) {
        // SAFETY: only this thread uses its mutator while it runs.
        unsafe { (*self.mutator).barrier.object_reference_write_slow(object.object(), slot, None) }
    }

    #[inline(never)]
    fn log_slot(&mut self, slot: Address) {
        // SAFETY: only this thread uses its mutator while it runs.
        let (barrier, slots) = (unsafe { &mut (*self.mutator).barrier }, slot..slot + 8usize);
        match BARRIER {
            OBJECT_BARRIER => barrier.memory_region_copy_post(slots.clone(), slots),
            _ => barrier.memory_region_copy_pre(slots.clone(), slots),
        }
    }
}
