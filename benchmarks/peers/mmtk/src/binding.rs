//! What MMTk asks of a runtime.
//!
//! An object is a header word, then its references, then its other fields. The header holds MMTk's two
//! forwarding bits, the number of references (bits 8 to 31) and the size in bytes (bits 32 to 63).
//! An array has its length before its references, and says so in bit 2.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, OnceLock};

use mmtk::util::copy::{CopySemantics, GCWorkerCopyContext};
use mmtk::util::{Address, ObjectReference, OpaquePointer, VMMutatorThread, VMThread, VMWorkerThread};
use mmtk::vm::*;
use mmtk::{memory_manager, Mutator, MMTK};

pub const ARRAY: usize = 4;

pub const fn header(size: usize, references: usize) -> usize {
    size << 32 | references << 8
}

pub static HEAP: OnceLock<Box<MMTK<Vm>>> = OnceLock::new();
/// Set when mutators should stop at their next poll.
pub static YIELD: AtomicBool = AtomicBool::new(false);

struct Attached {
    mutator: Address,
    /// The slots of the shadow stack while the mutator is stopped, and `None` while it runs.
    roots: Option<Range<Address>>,
}

static MUTATORS: Mutex<Vec<Attached>> = Mutex::new(Vec::new());
static CHANGED: Condvar = Condvar::new();

/// Mutators are numbered from 0, and every other thread has this number.
const NOT_A_MUTATOR: usize = usize::MAX - 1;

pub fn other_thread() -> VMThread {
    thread(NOT_A_MUTATOR)
}

fn thread(number: usize) -> VMThread {
    // SAFETY: the address only carries a number, and is never followed.
    VMThread(OpaquePointer::from_address(unsafe { Address::from_usize(number + 1) }))
}

fn number(thread: VMThread) -> usize {
    thread.0.to_address().as_usize() - 1
}

/// Adds a running mutator. No pause may be in progress.
pub fn attach() -> *mut Mutator<Vm> {
    let mut all = MUTATORS.lock().unwrap();
    let thread = VMMutatorThread(thread(all.len()));
    let mutator = Box::into_raw(memory_manager::bind_mutator(HEAP.get().unwrap(), thread));
    all.push(Attached { mutator: Address::from_mut_ptr(mutator), roots: None });
    mutator
}

/// Lets pauses go ahead without this mutator, until it calls `resume`.
pub fn stop(thread: VMMutatorThread, roots: Range<Address>) {
    MUTATORS.lock().unwrap()[number(thread.0)].roots = Some(roots);
    CHANGED.notify_all();
}

/// Waits for the end of any pause that has been asked for.
pub fn resume(thread: VMMutatorThread) {
    let mut all = CHANGED.wait_while(MUTATORS.lock().unwrap(), |_| YIELD.load(Relaxed)).unwrap();
    all[number(thread.0)].roots = None;
}

#[derive(Default)]
pub struct Vm;

impl VMBinding for Vm {
    type VMObjectModel = Vm;
    type VMScanning = Vm;
    type VMCollection = Vm;
    type VMActivePlan = Vm;
    type VMReferenceGlue = Vm;
    type VMSlot = Address;
    type VMMemorySlice = Range<Address>;

    const ALIGNMENT_VALUE: u8 = 0;
    const MIN_ALIGNMENT: usize = 8;
    const MAX_ALIGNMENT: usize = 8;
    const USE_ALLOCATION_OFFSET: bool = false;
    const ALLOC_END_ALIGNMENT: usize = 8;
}

#[inline(always)]
fn header_of(object: ObjectReference) -> usize {
    // SAFETY: MMTk passes only objects, and each starts with its header.
    unsafe { object.to_raw_address().load() }
}

impl ObjectModel<Vm> for Vm {
    const GLOBAL_LOG_BIT_SPEC: VMGlobalLogBitSpec = VMGlobalLogBitSpec::side_first();
    const LOCAL_FORWARDING_POINTER_SPEC: VMLocalForwardingPointerSpec =
        VMLocalForwardingPointerSpec::in_header(0);
    const LOCAL_FORWARDING_BITS_SPEC: VMLocalForwardingBitsSpec = VMLocalForwardingBitsSpec::in_header(0);
    const LOCAL_LOS_MARK_NURSERY_SPEC: VMLocalLOSMarkNurserySpec = VMLocalLOSMarkNurserySpec::side_first();
    const LOCAL_MARK_BIT_SPEC: VMLocalMarkBitSpec =
        VMLocalMarkBitSpec::side_after(Self::LOCAL_LOS_MARK_NURSERY_SPEC.as_spec());
    const VM_WORST_CASE_COPY_EXPANSION: f64 = 1.0;
    const UNIFIED_OBJECT_REFERENCE_ADDRESS: bool = true;
    const OBJECT_REF_OFFSET_LOWER_BOUND: isize = 0;

    #[inline(always)]
    fn copy(
        from: ObjectReference,
        semantics: CopySemantics,
        context: &mut GCWorkerCopyContext<Vm>,
    ) -> ObjectReference {
        let size = Self::get_current_size(from);
        let to = context.alloc_copy(from, size, 8, 0, semantics);
        // SAFETY: `to` is fresh space of the same size, so it is not null and does not overlap `from`.
        let copy = unsafe {
            std::ptr::copy_nonoverlapping::<u8>(from.to_raw_address().to_ptr(), to.to_mut_ptr(), size);
            ObjectReference::from_raw_address_unchecked(to)
        };
        context.post_copy(copy, size, semantics);
        copy
    }

    #[inline(always)]
    fn get_current_size(object: ObjectReference) -> usize {
        header_of(object) >> 32
    }

    fn get_size_when_copied(object: ObjectReference) -> usize {
        Self::get_current_size(object)
    }

    fn get_align_when_copied(_: ObjectReference) -> usize {
        8
    }

    fn get_align_offset_when_copied(_: ObjectReference) -> usize {
        0
    }

    #[inline(always)]
    fn ref_to_object_start(object: ObjectReference) -> Address {
        object.to_raw_address()
    }

    #[inline(always)]
    fn ref_to_header(object: ObjectReference) -> Address {
        object.to_raw_address()
    }

    fn copy_to(_: ObjectReference, _: ObjectReference, _: Address) -> Address {
        unimplemented!("only the sliding plans call this")
    }

    fn get_reference_when_copied_to(_: ObjectReference, _: Address) -> ObjectReference {
        unimplemented!("only the sliding plans call this")
    }

    fn get_type_descriptor(_: ObjectReference) -> &'static [i8] {
        &[]
    }

    fn dump_object(_: ObjectReference) {}
}

impl Scanning<Vm> for Vm {
    /// Leaves out null slots, which saves MMTk queueing them.
    #[inline(always)]
    fn scan_object<V: SlotVisitor<Address>>(_: VMWorkerThread, object: ObjectReference, visitor: &mut V) {
        let header = header_of(object);
        let first = object.to_raw_address() + 8usize + (header & ARRAY) * 2;
        for index in 0..header as u32 as usize >> 8 {
            let slot = first + 8 * index;
            // SAFETY: the header says that the object has this many references.
            if unsafe { slot.load::<usize>() } != 0 {
                visitor.visit_slot(slot);
            }
        }
    }

    fn scan_roots_in_mutator_thread(
        _: VMWorkerThread,
        mutator: &'static mut Mutator<Vm>,
        mut factory: impl RootsWorkFactory<Address>,
    ) {
        let roots = MUTATORS.lock().unwrap()[number(mutator.mutator_tls.0)].roots.clone();
        let roots = roots.expect("the mutator has stopped");
        factory.create_process_roots_work(slot::MemorySlice::iter_slots(&roots).collect());
    }

    fn scan_vm_specific_roots(_: VMWorkerThread, _: impl RootsWorkFactory<Address>) {}

    fn notify_initial_thread_scan_complete(_: bool, _: VMWorkerThread) {}

    fn supports_return_barrier() -> bool {
        false
    }

    fn prepare_for_roots_re_scanning() {}
}

impl Collection<Vm> for Vm {
    fn stop_all_mutators<F: FnMut(&'static mut Mutator<Vm>)>(_: VMWorkerThread, visit: F) {
        YIELD.store(true, Relaxed);
        drop(CHANGED.wait_while(MUTATORS.lock().unwrap(), |all| all.iter().any(|one| one.roots.is_none())));
        Self::mutators().for_each(visit);
    }

    fn resume_mutators(_: VMWorkerThread) {
        let _all = MUTATORS.lock().unwrap();
        YIELD.store(false, Relaxed);
        CHANGED.notify_all();
    }

    fn block_for_gc(_: VMMutatorThread) {
        unreachable!("no allocation is a safepoint")
    }

    fn spawn_gc_thread(_: VMThread, GCThreadContext::Worker(worker): GCThreadContext<Vm>) {
        let heap: &'static MMTK<Vm> = HEAP.get().unwrap();
        std::thread::spawn(move || {
            memory_manager::start_worker(heap, VMWorkerThread(other_thread()), worker)
        });
    }
}

impl ActivePlan<Vm> for Vm {
    fn is_mutator(thread: VMThread) -> bool {
        thread != other_thread()
    }

    fn mutator(thread: VMMutatorThread) -> &'static mut Mutator<Vm> {
        // SAFETY: mutators are never freed, and MMTk uses one only while its thread is stopped.
        unsafe { MUTATORS.lock().unwrap()[number(thread.0)].mutator.as_mut_ref() }
    }

    fn mutators<'a>() -> Box<dyn Iterator<Item = &'a mut Mutator<Vm>> + 'a> {
        Box::new((0..Self::number_of_mutators()).map(|n| &mut *Self::mutator(VMMutatorThread(thread(n)))))
    }

    fn number_of_mutators() -> usize {
        MUTATORS.lock().unwrap().len()
    }
}

/// There are no weak references.
impl ReferenceGlue<Vm> for Vm {
    type FinalizableType = ObjectReference;

    fn clear_referent(_: ObjectReference) {}

    fn get_referent(_: ObjectReference) -> Option<ObjectReference> {
        None
    }

    fn set_referent(_: ObjectReference, _: ObjectReference) {}

    fn enqueue_references(_: &[ObjectReference], _: VMWorkerThread) {}
}
